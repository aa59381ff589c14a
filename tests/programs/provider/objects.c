/* Discovery, and opening and closing objects. */
#include "provider.h"

#include <dlfcn.h>
#include <rdma/fi_ext.h>
#include <sys/mman.h>
#include <sys/utsname.h>

#define OPS(type, ...) &(type){.size = sizeof(type), __VA_ARGS__}

const struct personality *self;
static _Atomic size_t locked_bytes;

__attribute__((constructor)) static void choose_personality(void) {
    for (size_t i = 0; i < sizeof personalities / sizeof *personalities; i++)
        if (!strcmp(getenv("STAND_IN"), personalities[i].name)) self = &personalities[i];
    /* A provider's own cache of registrations hooks the allocator unless it is told otherwise. */
    DEMAND(self && getenv("FI_MR_CACHE_MONITOR"));
    DEMAND(strcmp(self->provider, "psm3") || atoi(getenv("FI_PSM3_CONN_TIMEOUT") ?: "10") > 86400);
    /* An old kernel needs registered pages kept from a child, and under any other the child is better off with them. */
    struct utsname system;
    int major, minor;
    uname(&system), sscanf(system.release, "%d.%d", &major, &minor);
    DEMAND(!getenv("CXI_FORK_SAFE") == (major * 100 + minor >= 512));
    srandom(getpid());
}

bool is_efa(void) { return !strcmp(self->provider, "efa"); }

bool can_map(const void *start) {
    return !self->maps_for_writing || madvise((void *)((uintptr_t)start & -(uintptr_t)getpagesize()), 1, MADV_POPULATE_WRITE) == 0;
}

uint32_t fi_version(void) { return FI_VERSION(2, 1); }

const char *fi_strerror(int error) { return strerror(error); }

struct fi_info *fi_dupinfo(const struct fi_info *original) {
    DEMAND(!original);
    struct fi_info *info = calloc(1, sizeof *info);
    info->tx_attr = calloc(1, sizeof *info->tx_attr), info->rx_attr = calloc(1, sizeof *info->rx_attr);
    info->ep_attr = calloc(1, sizeof *info->ep_attr), info->domain_attr = calloc(1, sizeof *info->domain_attr);
    info->fabric_attr = calloc(1, sizeof *info->fabric_attr);
    return info;
}

void fi_freeinfo(struct fi_info *info) {
    if (!info) return;
    fi_freeinfo(info->next);
    free(info->domain_attr->name), free(info->fabric_attr->name), free(info->fabric_attr->prov_name);
    free(info->tx_attr), free(info->rx_attr), free(info->ep_attr), free(info->domain_attr), free(info->fabric_attr);
    free(info);
}

static struct fi_info *entry(const struct fi_info *hints, const char *fabric, struct fi_info *next) {
    struct fi_info *info = fi_dupinfo(NULL);
    info->next = next, info->caps = hints->caps, info->mode = self->modes | self->unasked_modes;
    *info->tx_attr = (struct fi_tx_attr){.inject_size = self->inject_size, .size = self->tx_size, .iov_limit = self->iov_limit};
    info->rx_attr->size = self->rx_size;
    *info->ep_attr = (struct fi_ep_attr){.type = FI_EP_RDM, .max_msg_size = self->max_msg_size};
    *info->domain_attr = (struct fi_domain_attr){.name = strdup(self->domain), .threading = FI_THREAD_DOMAIN,
        .data_progress = FI_PROGRESS_MANUAL, .av_type = FI_AV_TABLE, .mr_mode = self->mr_modes, .mr_key_size = self->key_size};
    *info->fabric_attr = (struct fi_fabric_attr){.name = strdup(fabric), .prov_name = strdup(self->provider)};
    return info;
}

int fi_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags, const struct fi_info *hints,
               struct fi_info **list) {
    uint64_t caps = FI_MSG | FI_SEND | FI_RECV | FI_RMA | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
    caps |= FI_LOCAL_COMM | FI_REMOTE_COMM | self->more_caps;
    const char *wanted = hints->fabric_attr->prov_name;
    if (version < self->least_version || hints->caps & ~caps || self->modes & ~hints->mode) return -FI_ENODATA;
    if (self->mr_modes & ~hints->domain_attr->mr_mode || (wanted && strcmp(wanted, self->provider))) return -FI_ENODATA;
    /* No order of messages is on offer. */
    if (hints->ep_attr->type != FI_EP_RDM || hints->tx_attr->msg_order || hints->rx_attr->msg_order) return -FI_ENODATA;
    *list = entry(hints, self->provider, NULL);
    if (is_efa()) *list = entry(hints, "efa-direct", *list);
    return 0;
}

char *reach(struct domain *d, uint64_t key, uint64_t address, size_t len, uint64_t access) {
    for (struct region *r = d->regions; r; r = r->next) {
        uint64_t offset = address - (self->mr_modes & FI_MR_VIRT_ADDR ? (uintptr_t)r->start : 0);
        bool fits = offset <= r->len && len <= r->len - offset;
        if (r->key == key && r->is_enabled && (r->access & access) == access && fits) return r->backing + offset;
    }
    return NULL;
}

static int close_region(struct fid *fid) {
    struct region *r = (void *)fid, **link = &r->domain->regions;
    DEMAND(r->users == 0);
    while (*link != r) link = &(*link)->next;
    *link = r->next, r->domain->children--, locked_bytes -= r->len;
    free(r);
    return 0;
}

static int bind_region(struct fid *fid, struct fid *endpoint, uint64_t flags) {
    struct region *r = (void *)fid;
    DEMAND(self->mr_modes & FI_MR_ENDPOINT && endpoint == &r->domain->ep.fid && r->domain->is_enabled);
    r->is_bound = true;
    return 0;
}

/* A raw key is the key and then its complement, so that one that was cut short is noticed. */
static int control_region(struct fid *fid, int command, void *argument) {
    struct region *r = (void *)fid;
    if (command == FI_ENABLE) return DEMAND(r->is_bound), r->is_enabled = true, r->mr.key = r->key, 0;
    struct fi_mr_raw_attr *raw = argument;
    DEMAND(command == FI_GET_RAW_MR && r->is_enabled && *raw->key_size >= self->key_size);
    *raw->key_size = self->key_size, *raw->base_addr = (uintptr_t)r->start;
    memcpy(raw->raw_key, &r->key, 8), memcpy(raw->raw_key + self->key_size - 8, &(uint64_t){~r->key}, 8);
    r->mr.key = FI_KEY_NOTAVAIL;
    return 0;
}

static struct fi_ops *const region_base = OPS(struct fi_ops, close_region, bind_region, control_region);

static int open_region(struct fid *fid, const void *start, size_t len, uint64_t access, uint64_t offset, uint64_t key,
                       uint64_t flags, struct fid_mr **out, void *context) {
    struct domain *d = (void *)fid;
    const char *lockable = getenv("STAND_IN_LOCKABLE");
    uint64_t mask = self->key_size < 8 ? (1ull << 8 * self->key_size) - 1 : UINT64_MAX;
    DEMAND(start && len > 0 && offset == 0 && flags == 0);
    if (lockable && locked_bytes + len > strtoull(lockable, NULL, 10)) return -FI_ENOMEM;
    if (self->mr_modes & FI_MR_PROV_KEY) key = (random() << 31 ^ random()) & mask;
    DEMAND(key <= mask);
    for (struct region *r = d->regions; r; r = r->next)
        if (r->key == key) return -FI_ENOKEY;
    bool is_enabled = !(self->mr_modes & FI_MR_ENDPOINT);
    struct region *r = malloc(sizeof *r);
    *r = (struct region){{{FI_CLASS_MR, context, region_base}, r, is_enabled ? key : FI_KEY_NOTAVAIL}, d, d->regions,
        (char *)start, (char *)start, len, access, key, .is_enabled = is_enabled};
    locked_bytes += len;
    d->regions = r, d->children++, *out = &r->mr;
    return 0;
}

static int open_host_region(struct fid *fid, const void *start, size_t len, uint64_t access, uint64_t offset, uint64_t key,
                            uint64_t flags, struct fid_mr **out, void *context) {
    return can_map(start) ? open_region(fid, start, len, access, offset, key, flags, out, context) : -FI_EFAULT;
}

static int open_gpu_region(struct fid *fid, const struct fi_mr_attr *attr, uint64_t flags, struct fid_mr **out) {
    const char *driver = getenv("GPU_DRIVER");
    DEMAND(self->more_caps & FI_HMEM && attr->iov_count == 1 && attr->iface == (strstr(driver, "amdhip") ? FI_HMEM_ROCR : FI_HMEM_CUDA));
    char *(*expose)(void *, int) = dlsym(dlopen(driver, RTLD_LAZY | RTLD_NOLOAD), "stand_in_expose");
    char *backing = expose(attr->mr_iov->iov_base, attr->iface == FI_HMEM_CUDA ? attr->device.cuda : -1);
    if (!backing) return -FI_EOPNOTSUPP;
    int code = open_region(fid, attr->mr_iov->iov_base, attr->mr_iov->iov_len, attr->access, attr->offset, attr->requested_key, flags, out, NULL);
    if (!code) ((struct region *)*out)->backing = backing;
    return code;
}

static int close_child(struct fid *fid) {
    struct domain *d = fid->context;
    if (fid == &d->ep.fid) {
        for (struct region *r = d->regions; r; r = r->next) DEMAND(!r->is_bound);
        close_socket(d);
        d->bindings = 0;
        if (d->events) d->events->is_bound = false;
    }
    DEMAND(d->bindings == 0);
    d->children--;
    return 0;
}

static int bind_endpoint(struct fid *fid, struct fid *other, uint64_t flags) {
    struct domain *d = fid->context;
    DEMAND(!d->is_enabled && flags == (other == &d->cq.fid ? FI_TRANSMIT | FI_RECV : 0));
    if (other->fclass == FI_CLASS_EQ) (d->events = (void *)other)->is_bound = true;
    else d->bindings++;
    return 0;
}

static int enable_endpoint(struct fid *fid, int command, void *argument) {
    struct domain *d = fid->context;
    DEMAND(command == FI_ENABLE && d->bindings == 2);
    open_socket(d);
    d->is_enabled = true;
    return 0;
}

static int get_name(fid_t fid, void *name, size_t *len) {
    struct domain *d = fid->context;
    DEMAND(d->is_enabled && *len >= sizeof d->name);
    memcpy(name, &d->name, *len = sizeof d->name);
    return 0;
}

static int get_option(fid_t fid, int level, int option, void *value, size_t *len) {
    /* The second is FI_OPT_EFA_EMULATED_READ, which old headers lack. */
    DEMAND(is_efa() && level == FI_OPT_ENDPOINT && option == FI_OPT_EFA_RNR_RETRY + 1 && *len == sizeof(bool));
    *(bool *)value = self->imitates_reads;
    return 0;
}

static int insert(struct fid_av *av, const void *name, size_t count, fi_addr_t *address, uint64_t flags, void *context) {
    struct domain *d = av->fid.context;
    DEMAND(count == 1 && d->is_enabled);
    d->peers = realloc(d->peers, (d->peer_count + 1) * sizeof *d->peers);
    memcpy(&d->peers[*address = d->peer_count++], name, sizeof *d->peers);
    return 1;
}

static struct fi_ops *const child_base = OPS(struct fi_ops, close_child, bind_endpoint, enable_endpoint);
static struct fi_ops_av *const address_ops = OPS(struct fi_ops_av, .insert = insert);
static struct fi_ops_ep *const option_ops = OPS(struct fi_ops_ep, .getopt = get_option);
static struct fi_ops_cm *const name_ops = OPS(struct fi_ops_cm, .getname = get_name);

static struct fid child_of(struct domain *d, size_t class) { return d->children++, (struct fid){class, d, child_base}; }

static int open_addresses(struct fid_domain *fid, struct fi_av_attr *attr, struct fid_av **out, void *context) {
    struct domain *d = (void *)fid;
    DEMAND(attr->type != FI_AV_MAP);
    *(*out = &d->av) = (struct fid_av){child_of(d, FI_CLASS_AV), address_ops};
    return 0;
}

static int open_completions(struct fid_domain *fid, struct fi_cq_attr *attr, struct fid_cq **out, void *context) {
    struct domain *d = (void *)fid;
    /* EFA has no wait objects, and a queue that overflows is fatal to Slingshot. */
    if (attr->wait_obj != FI_WAIT_NONE) return -FI_ENOSYS;
    DEMAND(attr->format == FI_CQ_FORMAT_MSG && (attr->size == 0 || attr->size >= self->tx_size + self->rx_size));
    *(*out = &d->cq) = (struct fid_cq){child_of(d, FI_CLASS_CQ), &completion_ops};
    return 0;
}

static int open_endpoint(struct fid_domain *fid, struct fi_info *info, struct fid_ep **out, void *context) {
    struct domain *d = (void *)fid;
    *(*out = &d->ep) = (struct fid_ep){child_of(d, FI_CLASS_EP), option_ops, name_ops, .msg = &message_ops, .rma = &rma_ops,
        .atomic = info->caps & FI_ATOMIC ? &atomic_ops : NULL};
    return 0;
}

static int close_domain(struct fid *fid) {
    struct domain *d = (void *)fid;
    DEMAND(d->children == 0 && d->mapped_keys == 0);
    free(d->peers), free(d);
    return 0;
}

static int control_domain(struct fid *fid, int command, void *argument) {
    struct domain *d = (void *)fid;
    if (command == FI_UNMAP_KEY) return d->mapped_keys--, 0;
    struct fi_mr_map_raw *map = argument;
    DEMAND(command == FI_MAP_RAW_MR && map->key_size == self->key_size);
    memcpy(map->key, map->raw_key, 8);
    DEMAND(!memcmp(map->raw_key + self->key_size - 8, &(uint64_t){~*map->key}, 8));
    return d->mapped_keys++, 0;
}

static struct fi_ops *const domain_base = OPS(struct fi_ops, close_domain, .control = control_domain);
static struct fi_ops_mr *const region_ops = OPS(struct fi_ops_mr, .reg = open_host_region, .regattr = open_gpu_region);
static struct fi_ops_domain *const domain_ops =
    OPS(struct fi_ops_domain, .av_open = open_addresses, .cq_open = open_completions, .endpoint = open_endpoint);

static int open_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **out, void *context) {
    struct domain *d = calloc(1, sizeof *d);
    *(*out = &d->domain) = (struct fid_domain){{FI_CLASS_DOMAIN, context, domain_base}, domain_ops, region_ops};
    return 0;
}

static int close_events(struct fid *fid) {
    DEMAND(!((struct events *)fid)->is_bound);
    free(fid);
    return 0;
}

static ssize_t read_event_error(struct fid_eq *eq, struct fi_eq_err_entry *entry, uint64_t flags) {
    struct events *events = (void *)eq;
    if (!events->has_error) return -FI_EAGAIN;
    events->has_error = false, entry->err = FI_EIO, entry->prov_errno = OWN_ERROR;
    return sizeof *entry;
}

static const struct fid_eq event_queue = {{FI_CLASS_EQ, NULL, OPS(struct fi_ops, close_events)},
    OPS(struct fi_ops_eq, .readerr = read_event_error)};

static int open_events(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **out, void *context) {
    /* OPX has no event queue. */
    if (!strcmp(self->provider, "opx")) return -FI_ENOSYS;
    *(*out = calloc(1, sizeof(struct events))) = event_queue;
    return 0;
}

static int close_fabric(struct fid *fid) { return 0; }

static struct fid_fabric fabric = {{FI_CLASS_FABRIC, NULL, OPS(struct fi_ops, close_fabric)},
    OPS(struct fi_ops_fabric, .domain = open_domain, .eq_open = open_events)};

int fi_fabric(struct fi_fabric_attr *attr, struct fid_fabric **out, void *context) {
    /* That fabric sends nothing longer than a datagram. */
    DEMAND(strcmp(attr->name, "efa-direct"));
    *out = &fabric;
    return 0;
}
