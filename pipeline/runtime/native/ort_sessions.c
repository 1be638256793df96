/* Any run of units is a session, cut from the bundle's graph on first use. */
#include "cores.h"
#include "ort.h"

#define MOST_SESSIONS 256 /* of a program. Each holds its own copy of its weights */

/* So that threads do not add up, one session at a time has its own where it could share. */
static Session *favoured;

bool sw_move_to(const Processor *processor, cpu_set_t *before) {
    cpu_set_t cores = sw_cores_of(processor);
    return processor->core_count && !sched_getaffinity(0, sizeof *before, before) && !CPU_EQUAL(before, &cores) &&
           !sched_setaffinity(0, sizeof cores, &cores);
}

static bool add_name(Names *names, const char *name) {
    for (size_t i = 0; name && i < names->count; i++)
        if (!strcmp(names->items[i], name)) return true;
    return (names->items[names->count++] = name);
}

static bool is_made(const Json *units, int64_t start, int64_t end, const char *name) {
    while (start < end && !sw_json_get(sw_json_get(&units->items[--end], "outputs"), name)->key) continue;
    return sw_json_get(sw_json_get(&units->items[end], "outputs"), name)->key;
}

static bool plan_cut(const OrtProgram *program, Session *session) {
    Cut *cut = &session->cut;
    size_t most = 0;
    for (int64_t i = 0; i < session->end; i++) {
        const Json *unit = &program->units->items[i];
        int64_t nodes = sw_size_of(unit, "nodes");
        if (i >= session->start && nodes < 1)
            return sw_fail(SLICEWRIGHT_ORT_FAILED,
                           "The bundle keeps no ONNX for these layers. Compile it with ort among the --targets.");
        if (i == session->start) cut->first_node = cut->end_node;
        cut->end_node += MIN(MAX(nodes, 0), INT32_MAX);
        if (i >= session->start) JSON_EACH(list, unit) most += list->count;
    }
    if (!TAKE(&session->region, cut->inputs.items, most) || !TAKE(&session->region, cut->outputs.items, most) ||
        !TAKE(&session->region, cut->constants.items, most) || !TAKE(&session->region, session->slots, most))
        return false;
    bool named = true;
    for (int64_t i = session->start; i < session->end; i++) {
        const Json *unit = &program->units->items[i];
        JSON_EACH(name, sw_json_get(unit, "inputs"))
            if (!is_made(program->units, session->start, i, name->text))
                named = named && add_name(&cut->inputs, name->text);
        JSON_EACH(name, sw_json_get(unit, "constants")) named = named && add_name(&cut->constants, name->text);
        JSON_EACH(last_reader, sw_json_get(unit, "outputs"))
            if (sw_json_size(last_reader) >= session->end) named = named && add_name(&cut->outputs, last_reader->key);
    }
    for (size_t i = 0, inputs = cut->inputs.count; named && i < inputs + cut->outputs.count; i++) {
        session->slots[i] =
            sw_slot(&program->program, i < inputs ? cut->inputs.items[i] : cut->outputs.items[i - inputs]);
        named = session->slots[i] >= 0;
    }
    return named || sw_bad_record(&program->program);
}

static Threads choose_threads(const Processor *processor, bool runs_alone) {
    bool brings_its_own = processor->provider && !strcmp(processor->provider, OPENVINO_PROVIDER);
    if (processor->threads <= 1 || brings_its_own) return ONE_THREAD;
    if (runs_alone && (!favoured || favoured->forks != sw_forks)) return OWN_THREADS;
    return sw_can_share_threads(processor) ? SHARED_THREADS : OWN_THREADS;
}

static bool open_session(OrtProgram *program, const Processor *processor, Session *session, bool runs_alone) {
    if (!plan_cut(program, session)) return false;
    Region bytes = {0};
    Span model = sw_cut_onnx(&bytes, &program->graph, &session->cut);
    if (!model.data) return sw_bad_record(&program->program);
    const Piece *nodes = program->graph.nodes.items;
    sw_append(&session->label, "the nodes from '%s' to '%s'", nodes[session->cut.first_node].name,
              nodes[session->cut.end_node - 1].name);
    session->threads = choose_threads(processor, runs_alone);
    cpu_set_t before;
    bool moved = sw_move_to(processor, &before);
    session->handle =
        sw_new_ort_session(&program->program, processor, session->threads, model.data, model.size, program->weights);
    if (moved) sw_move_back(&before);
    sw_free_region(&bytes);
    if (!session->handle)
        return sw_fail(SLICEWRIGHT_ORT_FAILED, "ONNX Runtime's %s cannot run %s: %s", session->provider,
                       session->label.text, slicewright_error());
    if (session->threads == OWN_THREADS && (!favoured || favoured->forks != sw_forks)) favoured = session;
    return true;
}

static Session *find_session(OrtProgram *program, const Session *wanted) {
    pthread_mutex_lock(&sw_lists);
    Session **link = &program->sessions, *session;
    for (; (session = *link); link = &session->next)
        if (session->start == wanted->start && session->end == wanted->end && session->forks == wanted->forks &&
            session->thread_count == wanted->thread_count && CPU_EQUAL(&session->cores, &wanted->cores) &&
            !strcmp(session->provider, wanted->provider)) {
            *link = session->next;
            session->next = program->sessions, program->sessions = session;
            session->users++;
            break;
        }
    pthread_mutex_unlock(&sw_lists);
    return session;
}

/* Returns the session that it displaces, if any. */
static Session *add_session(OrtProgram *program, Session *session) {
    pthread_mutex_lock(&sw_lists);
    session->users++;
    session->next = program->sessions, program->sessions = session;
    for (int kept = 1; kept < MOST_SESSIONS && session->next; kept++) session = session->next;
    Session *oldest = session->next;
    session->next = NULL;
    pthread_mutex_unlock(&sw_lists);
    return oldest;
}

Session *sw_take_session(OrtProgram *program, const Processor *processor, int64_t start, int64_t end, bool runs_alone) {
    Session wanted = {.users = 1, .start = start, .end = end, .thread_count = processor->threads, .forks = sw_forks};
    wanted.provider = processor->provider ? processor->provider : CPU_PROVIDER;
    wanted.cores = sw_cores_of(processor);
    Session *session = find_session(program, &wanted), *unwanted = NULL;
    if (session) return session;
    pthread_mutex_lock(&sw_loading);
    if (!(session = find_session(program, &wanted)) && (session = sw_allocate(1, sizeof *session))) {
        *session = wanted;
        session->provider = sw_take_text(&session->region, wanted.provider, strlen(wanted.provider));
        if (session->provider && open_session(program, processor, session, runs_alone))
            unwanted = add_session(program, session);
        else unwanted = session, session = NULL;
    }
    pthread_mutex_unlock(&sw_loading);
    if (unwanted) sw_drop_session(unwanted);
    return session;
}

void sw_drop_session(Session *session) {
    pthread_mutex_lock(&sw_lists);
    bool last = !--session->users;
    pthread_mutex_unlock(&sw_lists);
    if (!last) return;
    pthread_mutex_lock(&sw_loading);
    if (favoured == session) favoured = NULL;
    /* A forked child leaves its parent's session alone, whose end would wait for threads that are gone. */
    if (session->handle && session->forks == sw_forks) ORT.ReleaseSession(session->handle);
    pthread_mutex_unlock(&sw_loading);
    sw_free_region(&session->region);
    free(session);
}
