/* What each provider states and demands, from its manual page and its source. The variable STAND_IN names one. */
#pragma once
#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <stdbool.h>

struct personality {
    const char *name, *provider, *domain;
    /* What an application must offer, or it gets no entry. */
    uint64_t modes;
    int mr_modes;
    /* What the entry demands, whether or not it was offered. */
    uint64_t unasked_modes;
    uint64_t more_caps;
    size_t key_size, inject_size, iov_limit, max_msg_size;
    /* Far shorter than the real queues, so that they fill. */
    size_t tx_size, rx_size;
    /* Before this version of the interface there is no remote access. */
    uint32_t least_version;
    /* Whether remote reads need the target's processor, and whether memory must be writable for any use at all. */
    bool imitates_reads, maps_for_writing;
};

enum { MR_BASIC = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY };

static const struct personality personalities[] = {
    {"efa", "efa", "rdmap0s6-rdm", .mr_modes = FI_MR_LOCAL | MR_BASIC, .more_caps = FI_ATOMIC | FI_HMEM, .key_size = 4,
     .inject_size = 32, .iov_limit = 4, .max_msg_size = SIZE_MAX, .tx_size = 24, .rx_size = 12,
     .least_version = FI_VERSION(1, 18)},
    {"first-efa", "efa", "efa_0-rdm", .mr_modes = FI_MR_LOCAL | MR_BASIC, .more_caps = FI_ATOMIC, .key_size = 4,
     .inject_size = 32, .iov_limit = 4, .max_msg_size = SIZE_MAX, .tx_size = 24, .rx_size = 12, .imitates_reads = true},
    {"cxi", "cxi", "cxi0", .mr_modes = FI_MR_ENDPOINT | FI_MR_ALLOCATED | FI_MR_PROV_KEY, .more_caps = FI_ATOMIC | FI_HMEM,
     .key_size = 8, .inject_size = 192, .iov_limit = 1, .max_msg_size = UINT32_MAX, .tx_size = 8, .rx_size = 8,
     .maps_for_writing = true},
    {"opx", "opx", "hfi1_0", .modes = FI_CONTEXT2, .unasked_modes = FI_ASYNC_IOV, .more_caps = FI_ATOMIC, .key_size = 2,
     .inject_size = 16, .iov_limit = 1, .max_msg_size = 1 << 30, .tx_size = 16, .rx_size = 16},
    {"psm3", "psm3", "mlx5_0", .modes = FI_CONTEXT, .more_caps = FI_ATOMIC, .key_size = 8, .inject_size = 64,
     .iov_limit = 8, .max_msg_size = UINT32_MAX, .tx_size = 64, .rx_size = 64},
    /* No provider asks for all of this, but fi_mr(3) and fi_endpoint(3) allow it. */
    {"strictest", "cxi", "cxi0", .modes = FI_CONTEXT2 | FI_ASYNC_IOV,
     .mr_modes = FI_MR_LOCAL | FI_MR_RAW | FI_MR_ENDPOINT | MR_BASIC, .key_size = 40, .iov_limit = 1,
     .max_msg_size = 100000, .tx_size = 3, .rx_size = 2},
};
