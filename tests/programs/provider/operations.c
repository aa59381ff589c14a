/* Sends, remote access and their completions, over datagram sockets. Everything moves only in fi_cq_read. */
#include "provider.h"

#include <errno.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>

enum { PIECE = 64 << 10, SCRIBBLE = 0xa5 };

static const char *const kind_names[] = {"send", "receive", "write", "read", "atomic"};

struct operation {
    struct operation *next;
    enum kind kind;
    void *context;
    struct region *region;
    /* The caller's list under FI_ASYNC_IOV, and otherwise `own`. */
    const struct iovec *parts;
    struct iovec own[8];
    size_t part_count, len, done;
    uint64_t peer, key, address, flags;
    const uint64_t *operand, *expected;
    bool awaits_reply;
    int error;
};

struct datagram {
    struct datagram *next;
    uint64_t to, from, key, address;
    /* The initiator's, which a reply brings back. */
    struct operation *operation;
    enum kind kind;
    int error;
    size_t asked, len;
    char bytes[];
};

struct node { struct node *next; };

/* Lists keep no order: each new member goes to a random place near the front. */
static void put(void *list, void *member) {
    struct node **link = list;
    for (int skip = random() % 4; *link && skip > 0; skip--) link = &(*link)->next;
    ((struct node *)member)->next = *link, *link = member;
}

static void *take(void *list, void *member) {
    struct node **link = list;
    while (*link != member) link = &(*link)->next;
    *link = (*link)->next;
    return member;
}

static struct sockaddr_un address_of(uint64_t name) {
    struct sockaddr_un address = {AF_UNIX};
    sprintf(address.sun_path + 1, "stand-in-%lx", name);
    return address;
}

void open_socket(struct domain *d) {
    DEMAND(getrandom(&d->name, sizeof d->name, 0) > 0);
    struct sockaddr_un address = address_of(d->name);
    d->socket = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    DEMAND(bind(d->socket, (void *)&address, sizeof address) == 0);
}

/* What is under way is dropped with no completion. */
void close_socket(struct domain *d) {
    for (struct region *r = d->regions; r; r = r->next) r->users = 0;
    close(d->socket);
}

static size_t context_size(void) {
    return self->modes & FI_CONTEXT2 ? sizeof(struct fi_context2) : self->modes & FI_CONTEXT ? sizeof(struct fi_context) : 0;
}

static bool is_to_fail(const char *name, size_t count) {
    char this[40];
    sprintf(this, "%s:%zu", name, count);
    return getenv("STAND_IN_FAILS") && !strcmp(getenv("STAND_IN_FAILS"), this);
}

static bool is_doomed(struct domain *d, enum kind kind) {
    if (++d->counts[kind] == 100 && getenv("STAND_IN_COUNTS")) fprintf(stderr, "stand-in: a hundredth %s\n", kind_names[kind]);
    return is_to_fail(kind_names[kind], d->counts[kind]);
}

static void end(struct domain *d, struct operation *op, int error) {
    op->error = error;
    put(&d->ended, take(op->kind == RECEIVE ? &d->posted : &d->started, op));
}

static ssize_t start(struct fid_ep *ep, struct operation request, fi_addr_t peer, uint64_t access) {
    struct domain *d = ep->fid.context;
    size_t *queued = request.kind == RECEIVE ? &d->receives : &d->transmits;
    DEMAND(d->is_enabled && d->callers == 0 && request.part_count <= self->iov_limit);
    DEMAND(request.kind == RECEIVE ? peer == FI_ADDR_UNSPEC : peer < d->peer_count);
    /* What is only imitated is slower than packets. */
    DEMAND(request.kind < WRITE || !(self->imitates_reads || (request.kind == ATOMIC && is_efa())));
    if (request.kind == WRITE && !request.region && !can_map(request.parts->iov_base)) return -FI_EFAULT;
    /* A provider may refuse for reasons of its own, such as a connection that is still being made. */
    if (*queued == (request.kind == RECEIVE ? self->rx_size : self->tx_size) || random() % 16 == 0) return -FI_EAGAIN;
    struct operation *op = malloc(sizeof *op);
    *op = request, op->peer = request.kind == RECEIVE ? 0 : d->peers[peer];
    for (size_t i = 0; i < op->part_count; i++) op->len += (op->own[i] = op->parts[i]).iov_len;
    if (!op->flags || !((self->modes | self->unasked_modes) & FI_ASYNC_IOV)) op->parts = op->own;
    DEMAND(op->len <= self->max_msg_size);
    if (op->region || (self->mr_modes & FI_MR_LOCAL && op->context && op->len > 0)) {
        struct region *r = op->region;
        char *first = op->parts[0].iov_base;
        DEMAND(r && r->domain == d && r->is_enabled && r->access & access);
        DEMAND(r->start <= first && first + op->len <= r->start + r->len);
        r->users++;
    }
    if (op->context) memset(op->context, SCRIBBLE, context_size());
    ++*queued;
    put(op->kind == RECEIVE ? &d->posted : &d->started, op);
    if (op->kind != RECEIVE && is_doomed(d, op->kind)) end(d, op, FI_EIO);
    if (op->kind == SEND && is_to_fail("event", d->counts[SEND])) {
        DEMAND(d->events);
        d->events->has_error = op->awaits_reply = true;
    }
    return 0;
}

#define ONE_PART(start, len) .parts = &(struct iovec){(void *)(start), len}, .part_count = 1

static ssize_t post_receive(struct fid_ep *ep, void *room, size_t len, void *region, fi_addr_t from, void *context) {
    return start(ep, (struct operation){.kind = RECEIVE, context, region, ONE_PART(room, len)}, from, FI_RECV);
}

static ssize_t post_send(struct fid_ep *ep, const void *bytes, size_t len, void *region, fi_addr_t to, void *context) {
    DEMAND(context);
    return start(ep, (struct operation){.kind = SEND, context, region, ONE_PART(bytes, len)}, to, FI_SEND);
}

static ssize_t post_parts(struct fid_ep *ep, const struct iovec *parts, void **regions, size_t count, fi_addr_t to, void *context) {
    struct operation request = {.kind = SEND, context, regions[0], parts, .part_count = count, .flags = FI_COMPLETION};
    return start(ep, request, to, FI_SEND);
}

static ssize_t inject(struct fid_ep *ep, const void *bytes, size_t len, fi_addr_t to) {
    DEMAND(len <= self->inject_size);
    void *copy = memcpy(malloc(len), bytes, len);
    ssize_t code = start(ep, (struct operation){.kind = SEND, ONE_PART(copy, len)}, to, FI_SEND);
    if (code) free(copy);
    return code;
}

static ssize_t post_transfer(struct fid_ep *ep, enum kind kind, const struct fi_msg_rma *m, uint64_t flags) {
    DEMAND(m->rma_iov_count == 1 && m->iov_count == 1 && m->rma_iov->len == m->msg_iov->iov_len && flags & FI_COMPLETION);
    /* A write that completes sooner has not arrived. */
    DEMAND(kind == READ || flags & FI_DELIVERY_COMPLETE);
    struct operation request = {.kind = kind, m->context, m->desc[0], m->msg_iov, .part_count = 1, .key = m->rma_iov->key,
        .address = m->rma_iov->addr, .flags = flags};
    return start(ep, request, m->addr, kind == READ ? FI_READ : FI_WRITE);
}

static ssize_t post_read(struct fid_ep *ep, const struct fi_msg_rma *m, uint64_t flags) { return post_transfer(ep, READ, m, flags); }

static ssize_t post_write(struct fid_ep *ep, const struct fi_msg_rma *m, uint64_t flags) { return post_transfer(ep, WRITE, m, flags); }

static ssize_t post_swap(struct fid_ep *ep, const void *operand, size_t count, void *operand_region, const void *expected,
                         void *expected_region, void *result, void *region, fi_addr_t to, uint64_t address, uint64_t key,
                         enum fi_datatype type, enum fi_op op, void *context) {
    DEMAND(count == 1 && type == FI_UINT64 && op == (expected ? FI_CSWAP : FI_SUM) && address % 8 == 0);
    DEMAND(operand_region == region && (!expected || expected_region == region));
    struct operation request = {.kind = ATOMIC, context, region, ONE_PART(result, 8), .key = key, .address = address,
        .operand = operand, .expected = expected};
    return start(ep, request, to, FI_READ);
}

static ssize_t post_add(struct fid_ep *ep, const void *operand, size_t count, void *operand_region, void *result, void *region,
                        fi_addr_t to, uint64_t address, uint64_t key, enum fi_datatype type, enum fi_op op, void *context) {
    return post_swap(ep, operand, count, operand_region, NULL, NULL, result, region, to, address, key, type, op, context);
}

static struct datagram *queue_datagram(struct domain *d, enum kind kind, uint64_t to, struct operation *op, size_t len) {
    struct datagram *g = malloc(sizeof *g + len);
    *g = (struct datagram){.to = to, .from = d->name, .operation = op, .kind = kind, .len = len};
    put(&d->outgoing, g);
    return g;
}

/* Sends a message whole, or the next piece of a transfer. */
static void advance(struct domain *d, struct operation *op) {
    size_t asked = op->kind == SEND || op->len - op->done < PIECE ? op->len - op->done : PIECE;
    size_t len = op->kind == READ ? 0 : op->kind != ATOMIC ? asked : op->expected ? 16 : 8;
    struct datagram *g = queue_datagram(d, op->kind, op->peer, op, len);
    g->key = op->key, g->address = op->address + op->done, g->asked = asked, op->awaits_reply = true;
    if (op->kind == WRITE) memcpy(g->bytes, (char *)op->parts->iov_base + op->done, len);
    if (op->kind == ATOMIC) memcpy(g->bytes, op->operand, 8), memcpy(g->bytes + 8, op->expected ?: op->operand, len - 8);
    for (size_t i = 0, at = 0; op->kind == SEND && i < op->part_count; at += op->parts[i++].iov_len)
        memcpy(g->bytes + at, op->parts[i].iov_base, op->parts[i].iov_len);
}

static void serve(struct domain *d, const struct datagram *g) {
    uint64_t access = (g->kind != WRITE ? FI_REMOTE_READ : 0) | (g->kind != READ ? FI_REMOTE_WRITE : 0), words[2];
    char *target = reach(d, g->key, g->address, g->asked, access);
    struct datagram *reply = queue_datagram(d, REPLY, g->from, g->operation, target && g->kind != WRITE ? g->asked : 0);
    reply->asked = g->asked, reply->error = target ? 0 : FI_EACCES;
    if (!target) return;
    memcpy(reply->bytes, target, reply->len);
    if (g->kind == WRITE) memcpy(target, g->bytes, g->len);
    if (g->kind != ATOMIC) return;
    /* As with an adapter, this does not exclude the processor. */
    memcpy(words, g->bytes, g->len);
    if (g->len == 8) *(uint64_t *)target += words[0];
    else if (*(uint64_t *)target == words[1]) *(uint64_t *)target = words[0];
}

static void receive_datagrams(struct domain *d) {
    static _Thread_local union { struct datagram g; char room[4 * PIECE]; } in;
    for (ssize_t len; (len = recv(d->socket, &in, sizeof in, 0)) > 0;) {
        struct operation *op = in.g.operation;
        if (in.g.kind == SEND) put(&d->unexpected, memcpy(malloc(len), &in, len));
        else if (in.g.kind != REPLY) serve(d, &in.g);
        else {
            ptrdiff_t shift = op->region ? op->region->backing - op->region->start : 0;
            memcpy((char *)op->parts->iov_base + shift + op->done, in.g.bytes, in.g.len);
            op->done += in.g.asked, op->awaits_reply = false;
            if (in.g.error || op->done == op->len) end(d, op, in.g.error);
        }
    }
}

static void progress(struct domain *d) {
    for (struct operation *op = d->started; op; op = op->next)
        if (!op->awaits_reply && random() % 4) advance(d, op);
    for (struct datagram *g = d->outgoing, *next; g; g = next) {
        struct sockaddr_un to = address_of(g->to);
        int error = sendto(d->socket, g, sizeof *g + g->len, 0, (void *)&to, sizeof to) < 0 ? errno : 0;
        next = g->next;
        if (error == EAGAIN) continue;
        if (g->kind == SEND || (error && g->kind != REPLY)) end(d, g->operation, error);
        free(take(&d->outgoing, g));
    }
    receive_datagrams(d);
    while (d->posted && d->unexpected) {
        struct datagram *g = take(&d->unexpected, d->unexpected);
        DEMAND(g->len <= d->posted->len);
        memcpy(d->posted->parts->iov_base, g->bytes, d->posted->len = g->len);
        end(d, d->posted, is_doomed(d, RECEIVE) ? FI_EIO : 0);
        free(g);
    }
}

static void *retire(struct domain *d) {
    struct operation *op = take(&d->ended, d->ended);
    unsigned char *context = op->context;
    for (size_t i = 0; context && i < context_size(); i++) DEMAND(context[i] == SCRIBBLE);
    if (!context) free(op->own->iov_base);
    if (op->region) op->region->users--;
    op->kind == RECEIVE ? d->receives-- : d->transmits--;
    free(op);
    return context;
}

static ssize_t read_completions(struct fid_cq *cq, void *room, size_t most) {
    struct domain *d = cq->fid.context;
    struct fi_cq_msg_entry *entries = room;
    size_t count = 0;
    DEMAND(__sync_fetch_and_add(&d->callers, 1) == 0);
    progress(d);
    while (d->ended && !d->ended->error && count < most) {
        /* Only a receive's length means anything. */
        entries[count].len = d->ended->kind == RECEIVE ? d->ended->len : SIZE_MAX;
        count += (entries[count].op_context = retire(d)) != NULL;
    }
    __sync_fetch_and_sub(&d->callers, 1);
    return count ? (ssize_t)count : d->ended ? -FI_EAVAIL : -FI_EAGAIN;
}

static ssize_t read_error(struct fid_cq *cq, struct fi_cq_err_entry *entry, uint64_t flags) {
    struct domain *d = cq->fid.context;
    if (!d->ended || !d->ended->error) return -FI_EAGAIN;
    entry->err = d->ended->error, entry->prov_errno = OWN_ERROR, entry->op_context = retire(d);
    return 1;
}

static const char *explain(struct fid_cq *cq, int error, const void *data, char *room, size_t len) {
    return error == OWN_ERROR ? "the stand-in's own words" : "no such error";
}

struct fi_ops_msg message_ops = {.recv = post_receive, .send = post_send, .sendv = post_parts, .inject = inject};
struct fi_ops_rma rma_ops = {.readmsg = post_read, .writemsg = post_write};
struct fi_ops_atomic atomic_ops = {.readwrite = post_add, .compwrite = post_swap};
struct fi_ops_cq completion_ops = {.read = read_completions, .readerr = read_error, .strerror = explain};
