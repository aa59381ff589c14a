/* Point-to-point steps. */
#pragma once
#include "buffers.h"

enum { MOST = 96, TAGS = 4 };

typedef struct {
    int from, to, tag, length, is_matched;
    Word key;
} Message;

/* All the messages of a step, in the order in which they are sent, and this rank's operations under way. */
typedef struct {
    Message messages[MOST];
    int count, longest, unmatched, started;
    MPI_Request requests[2 * MOST];
    Buffer buffers[2 * MOST];
    const Message *awaited[2 * MOST];
} Traffic;

/* Threads may share the communicator. Each then keeps to its own tags. */
static _Thread_local int is_shared;

/* The same ranks as `comm`, for this thread alone. */
static _Thread_local MPI_Comm aside;

static int some_tag(void) { return TAGS * thread + below(&agreed, TAGS); }

static Message some_message(int scale) {
    Message m = {.from = below(&agreed, ranks)};
    m.to = below(&agreed, ranks), m.tag = some_tag(), m.length = some_length(scale), m.key = roll(&agreed);
    return m;
}

static Buffer outgoing(const Message *m) {
    Buffer b = shaped(1, m->length);
    fill(&b, m->key);
    return b;
}

static Buffer room_for(int length) { return shaped(1, length + (one_in(&own, 3) ? some_bytes(&own, 14) / width : 0)); }

static void check_envelope(const Message *m, const MPI_Status *status) {
    Count length;
    MPI_Get_count(status, element(), &length);
    CHECK(status->MPI_SOURCE == m->from && status->MPI_TAG == m->tag && length == m->length);
}

static void arrived(const Message *m, Buffer *b, const MPI_Status *status) {
    check_envelope(m, status);
    expect(b, 0, m->length, m->key);
}

/* The model of matching: of a source's messages, a receive gets the first that fits and is still to be had. */
static Message *first_match(Traffic *t, int source, int tag) {
    for (Message *m = t->messages; m < t->messages + t->count; m++)
        if (m->to == me && !m->is_matched && m->from == source && (tag == MPI_ANY_TAG || tag == m->tag)) return m;
    return NULL;
}

static Message *match(Traffic *t, int source, int tag) {
    Message *m = first_match(t, source, tag);
    CHECK(m);
    m->is_matched = 1, t->unmatched--;
    return m;
}

/* Receives in one of the ways that block, and leaves the data in `b`. */
static MPI_Status receive(Buffer *b, int source, int tag, int longest) {
    MPI_Status probed, status;
    MPI_Message message;
    MPI_Request request;
    int way = below(&own, 8), found = 0;
    Count length = longest;
    if (way == 0) MPI_Probe(source, tag, comm, &probed);
    while (way == 1 && !found) MPI_Iprobe(source, tag, comm, &found, &probed);
    if (way == 2) MPI_Mprobe(source, tag, comm, &message, &probed);
    while (way == 3 && !found) MPI_Improbe(source, tag, comm, &found, &message, &probed);
    if (way < 4) MPI_Get_count(&probed, element(), &length), source = probed.MPI_SOURCE, tag = probed.MPI_TAG;
    *b = room_for(length);
    if (way == 2) MPI_Mrecv(ALL_OF(*b), &message, &status);
    else if (way == 3) MPI_Imrecv(ALL_OF(*b), &message, &request), complete(&request, &status);
    else MPI_Recv(ALL_OF(*b), source, tag, comm, &status);
    if (way < 4) check_envelope(&(Message){.from = source, .tag = tag, .length = length}, &status);
    return status;
}

static void start_send(Traffic *t, const Message *m) {
    int i = t->started++, way = below(&own, 8);
    t->buffers[i] = outgoing(m);
    (way == 0 ? MPI_Issend : way == 1 ? MPI_Ibsend : MPI_Isend)(ALL_OF(t->buffers[i]), m->to, m->tag, comm, &t->requests[i]);
}

/* Takes some message that is due. A receive that several sources could satisfy has to block, to learn which did. */
static void take_one(Traffic *t, int is_wild, int may_block) {
    const Message *wanted = &t->messages[below(&own, t->count)];
    while (wanted->to != me || wanted->is_matched) wanted = &t->messages[(wanted - t->messages + 1) % t->count];
    int tag = !is_shared && one_in(&own, 3) ? MPI_ANY_TAG : wanted->tag, rivals = 0;
    for (int other = 0; other < ranks; other++) rivals += other != wanted->from && first_match(t, other, tag);
    int blocks = may_block && one_in(&own, 2);
    int source = is_wild && (blocks || !rivals) && one_in(&own, 2) ? MPI_ANY_SOURCE : wanted->from;
    if (blocks) {
        Buffer b;
        MPI_Status status = receive(&b, source, tag, source == MPI_ANY_SOURCE ? t->longest : first_match(t, source, tag)->length);
        CHECK(source == MPI_ANY_SOURCE || source == status.MPI_SOURCE);
        arrived(match(t, status.MPI_SOURCE, tag), &b, &status), discard(&b);
        return;
    }
    int i = t->started++;
    t->awaited[i] = match(t, wanted->from, tag);
    t->buffers[i] = room_for(t->awaited[i]->length);
    MPI_Irecv(ALL_OF(t->buffers[i]), source, tag, comm, &t->requests[i]);
}

/* Posts receives for anything, which must be filled in the order of their posting. */
static void take_the_rest(Traffic *t) {
    int count = t->unmatched;
    Buffer buffers[MOST];
    MPI_Request requests[MOST];
    MPI_Status statuses[MOST];
    for (int i = 0; i < count; i++) buffers[i] = room_for(t->longest), MPI_Irecv(ALL_OF(buffers[i]), MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &requests[i]);
    MPI_Waitall(count, requests, statuses);
    for (int i = 0; i < count; i++) arrived(match(t, statuses[i].MPI_SOURCE, MPI_ANY_TAG), &buffers[i], &statuses[i]), discard(&buffers[i]);
}

static void finish(Traffic *t) {
    int indices[2 * MOST];
    MPI_Status statuses[2 * MOST];
    for (int left = t->started, done; left; left -= done) {
        done = complete_some(t->started, t->requests, indices, statuses);
        CHECK(done > 0 && done <= left);
        for (int k = 0; k < done; k++) {
            int i = indices[k];
            CHECK(t->requests[i] == MPI_REQUEST_NULL && t->buffers[i].memory);
            if (t->awaited[i]) arrived(t->awaited[i], &t->buffers[i], &statuses[k]);
            discard(&t->buffers[i]);
        }
    }
}

/* Many messages at once, received in any order. */
static void burst(void) {
    int scale = some_scale(), is_wild = one_in(&agreed, 2), has_one_target = one_in(&agreed, 3);
    Traffic t = {.count = 1 + below(&agreed, scale > 17 ? 10 : MOST)};
    for (Message *m = t.messages; m < t.messages + t.count; m++) {
        *m = some_message(scale);
        if (has_one_target) m->to = t.messages[0].to;
        if (m->length > t.longest) t.longest = m->length;
        t.unmatched += m->to == me;
    }
    int eagerness = below(&own, 4);
    while (t.unmatched && eagerness == 3) take_one(&t, is_wild, 0);
    for (Message *m = t.messages; m < t.messages + t.count; m++) {
        if (m->from == me) start_send(&t, m);
        if (t.unmatched && below(&own, 4) < eagerness) take_one(&t, is_wild, 0);
    }
    dawdle();
    if (one_in(&agreed, 4)) MPI_Barrier(aside);
    while (t.unmatched) is_wild && !is_shared && one_in(&own, 8) ? take_the_rest(&t) : take_one(&t, is_wild, 1);
    finish(&t);
    /* Or a wildcard could catch a message of the next step. */
    if (is_wild) MPI_Barrier(aside);
}

/* One message, by calls that block. */
static void hand_over(const Message *m, int is_ready) {
    MPI_Request request;
    MPI_Status status;
    Buffer b;
    if (m->from == m->to) return;
    if (m->from == me) {
        int way = below(&own, 8);
        b = outgoing(m);
        if (is_ready) MPI_Recv(NULL, 0, MPI_INT, m->to, m->tag, comm, MPI_STATUS_IGNORE);
        if (is_ready && way < 4) MPI_Irsend(ALL_OF(b), m->to, m->tag, comm, &request), complete(&request, &status);
        else (is_ready ? MPI_Rsend : way == 0 ? MPI_Ssend : way == 1 ? MPI_Bsend : MPI_Send)(ALL_OF(b), m->to, m->tag, comm);
        discard(&b);
    } else if (m->to == me) {
        if (is_ready) {
            b = room_for(m->length);
            MPI_Irecv(ALL_OF(b), m->from, m->tag, comm, &request);
            MPI_Send(NULL, 0, MPI_INT, m->from, m->tag, comm);
            complete(&request, &status);
        } else {
            status = receive(&b, m->from, !is_shared && one_in(&own, 4) ? MPI_ANY_TAG : m->tag, m->length);
        }
        arrived(m, &b, &status), discard(&b);
    }
}

/* Messages in one order that all ranks keep, often as replies and in runs. */
static void conversation(void) {
    int scale = some_scale();
    Message last = some_message(scale);
    for (int left = below(&agreed, scale > 14 ? 8 : 80); left >= 0; left--) {
        Message m = some_message(scale);
        int turn = below(&agreed, 8);
        if (turn < 4) m.from = last.to, m.to = last.from;
        else if (turn < 7) m.from = last.from, m.to = last.to;
        hand_over(&m, one_in(&agreed, 12));
        last = m;
    }
}

/* What a rank sends, or receives, when each sends to the one `distance` further on. */
static Message around(Message m, int from, int distance) {
    m.from = (from + ranks) % ranks, m.to = (m.from + distance) % ranks, m.key = mix(m.key, m.from);
    return m;
}

static void shift(void) {
    int scale = some_scale();
    for (int left = below(&agreed, scale > 14 ? 2 : 20); left >= 0; left--) {
        Message m = some_message(scale), out = around(m, me, m.to), in = around(m, me - m.to, m.to);
        Buffer sent = outgoing(&out), received = {0};
        MPI_Request request;
        MPI_Status status;
        int way = below(&own, 6);
        if (way == 0) MPI_Sendrecv_replace(ALL_OF(sent), out.to, m.tag, in.from, m.tag, comm, &status);
        else if (way == 1) MPI_Isendrecv_replace(ALL_OF(sent), out.to, m.tag, in.from, m.tag, comm, &request);
        else received = room_for(m.length);
        if (way == 2) MPI_Isendrecv(ALL_OF(sent), out.to, m.tag, ALL_OF(received), in.from, m.tag, comm, &request);
        if (way > 2) MPI_Sendrecv(ALL_OF(sent), out.to, m.tag, ALL_OF(received), in.from, m.tag, comm, &status);
        if (way == 1 || way == 2) complete(&request, &status);
        arrived(&in, way < 2 ? &sent : &received, &status);
        discard(&sent), discard(&received);
    }
}

static void persistent(void) {
    Message m = some_message(some_scale()), out = around(m, me, m.to), in = around(m, me - m.to, m.to);
    Buffer sent = shaped(1, m.length), received = room_for(m.length);
    MPI_Request requests[2];
    MPI_Status status;
    int way = below(&own, 4);
    MPI_Recv_init(ALL_OF(received), in.from, m.tag, comm, &requests[0]);
    (way == 0 ? MPI_Ssend_init : way == 1 ? MPI_Bsend_init : MPI_Send_init)(ALL_OF(sent), out.to, m.tag, comm, &requests[1]);
    for (int left = below(&agreed, 5); left; left--, out.key++, in.key++) {
        fill(&sent, out.key);
        if (one_in(&own, 2)) MPI_Startall(2, requests);
        else MPI_Start(&requests[1]), dawdle(), MPI_Start(&requests[0]);
        complete(&requests[1], &status), verify(&sent);
        complete(&requests[0], &status), arrived(&in, &received, &status), verify(&received);
    }
    MPI_Request_free(&requests[0]), MPI_Request_free(&requests[1]);
    discard(&sent), discard(&received);
}

/* The two sides divide the data differently, and partitions become ready in any order. */
static void partitioned(void) {
    int sends = 1 + below(&agreed, 9), receives = 1 + below(&agreed, 9);
    Message m = some_message(some_scale()), out = around(m, me, m.to), in = around(m, me - m.to, m.to);
    int grain = 1 + m.length / (sends * receives);
    Buffer sent = shaped(sends, grain * receives), received = shaped(receives, grain * sends);
    MPI_Request requests[2];
    MPI_Status status;
    MPI_Psend_init(sent.data, sends, sent.count, sent.type, out.to, m.tag, comm, MPI_INFO_NULL, &requests[0]);
    MPI_Precv_init(received.data, receives, received.count, received.type, in.from, m.tag, comm, MPI_INFO_NULL, &requests[1]);
    for (int left = 1 + below(&agreed, 3); left; left--, out.key++, in.key++) {
        for (int p = 0; p < receives; p++) expect(&received, p, received.length, in.key + p * received.length);
        MPI_Startall(2, requests);
        for (int k = 0, first = below(&own, sends), backwards = one_in(&own, 2); k < sends; k++) {
            int p = (first + (backwards ? sends - k : k)) % sends, way = below(&own, 3);
            expect(&sent, p, sent.length, out.key + p * sent.length);
            copy(sent.memory + offset(&sent, p, 0), sent.model + offset(&sent, p, 0), (size_t)sent.span * width);
            way == 0 ? MPI_Pready(p, requests[0]) : way == 1 ? MPI_Pready_range(p, p, requests[0]) : MPI_Pready_list(1, &p, requests[0]);
            dawdle();
        }
        int p = below(&own, receives), has_arrived = 0;
        while (!has_arrived) MPI_Parrived(requests[1], p, &has_arrived);
        size_t start = offset(&received, p, 0), bytes = (size_t)received.span * width;
        CHECK(difference(received.memory + start, received.model + start, bytes) == bytes);
        complete(&requests[0], &status), verify(&sent);
        complete(&requests[1], &status), verify(&received);
    }
    MPI_Request_free(&requests[0]), MPI_Request_free(&requests[1]);
    discard(&sent), discard(&received);
}

/* A receive is either cancelled, with its buffer untouched and the message still to be had, or it is filled. */
static void cancellation(void) {
    Message m = some_message(some_scale()), out = around(m, me, m.to), in = around(m, me - m.to, m.to);
    Buffer sent = outgoing(&out), received = room_for(m.length);
    MPI_Request send, receive;
    MPI_Status status;
    int is_cancelled;
    MPI_Irecv(ALL_OF(received), in.from, m.tag, comm, &receive);
    MPI_Isend(ALL_OF(sent), out.to, m.tag, comm, &send);
    for (int left = below(&own, 4), found; left; left--) MPI_Iprobe(in.from, m.tag, comm, &found, &status);
    MPI_Cancel(&receive), complete(&receive, &status), MPI_Test_cancelled(&status, &is_cancelled);
    if (is_cancelled) verify(&received), MPI_Recv(ALL_OF(received), in.from, m.tag, comm, &status);
    arrived(&in, &received, &status), discard(&received);
    complete(&send, &status), discard(&sent);
}

static void some_messages(void) {
    void (*kinds[])(void) = {burst, burst, burst, conversation, conversation, shift, persistent, partitioned, cancellation};
    kinds[below(&agreed, sizeof kinds / sizeof *kinds)]();
}
