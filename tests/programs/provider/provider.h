/* A stand-in for libfabric with one strict provider. It ends the process at any breach of that provider's rules, and takes
 * every liberty that they leave: it reads buffers late, and delivers and completes in any order.
 *
 *     STAND_IN=efa              the personality
 *     STAND_IN_FAILS=write:5    the fifth send, receive, write, read or atomic fails
 *     STAND_IN_FAILS=event:5    the fifth send is lost, and only the event queue tells
 *     STAND_IN_LOCKABLE=BYTES   how much can be registered
 *     STAND_IN_COUNTS=1         each endpoint says when it starts its hundredth operation of a kind */
#pragma once
#define _GNU_SOURCE
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "personality.h"

#define DEMAND(rule) ((rule) ? (void)0 : (fprintf(stderr, "stand-in: %s: broken rule: %s\n", __func__, #rule), abort()))

enum { OWN_ERROR = 77 };

enum kind { SEND, RECEIVE, WRITE, READ, ATOMIC, KINDS, REPLY = KINDS };

struct region {
    struct fid_mr mr;
    struct domain *domain;
    struct region *next;
    /* They differ for a GPU's memory, which only its stand-in can reach. */
    char *start, *backing;
    size_t len;
    uint64_t access, key;
    bool is_bound, is_enabled;
    int users;
};

struct events {
    struct fid_eq eq;
    bool is_bound, has_error;
};

/* One endpoint, with its address vector and its completion queue. */
struct domain {
    struct fid_domain domain;
    struct fid_ep ep;
    struct fid_av av;
    struct fid_cq cq;
    int children, bindings, socket, callers, mapped_keys;
    struct events *events;
    bool is_enabled;
    uint64_t name, *peers;
    size_t peer_count, counts[KINDS], transmits, receives;
    struct region *regions;
    struct operation *started, *posted, *ended;
    struct datagram *outgoing, *unexpected;
};

extern const struct personality *self;
extern struct fi_ops_msg message_ops;
extern struct fi_ops_rma rma_ops;
extern struct fi_ops_atomic atomic_ops;
extern struct fi_ops_cq completion_ops;

bool is_efa(void);
bool can_map(const void *start);
void open_socket(struct domain *);
void close_socket(struct domain *);
/* Where a peer's address lies in this process, or NULL if its key does not allow the access. */
char *reach(struct domain *, uint64_t key, uint64_t address, size_t len, uint64_t access);
