/* Reads a plan, and starts this machine's processors for it. */
#include "cores.h"
#include "model.h"

#define PLAN_VERSION 2

/* A processor that the bundle was compiled for. Each CPU is there a second time, as `cpu` on any cores. */
typedef struct Candidate {
    const Json *json;
    int32_t number;
    const char *name;
    int kind;
    bool tried;
    Executor *executor;
    const char *absence; /* why it has none */
} Candidate;

typedef struct {
    Route *route;
    Variant *variant;
    int32_t threads;
    Message *warning;
} Router;

static bool list_candidates(Route *route, const Json *processors) {
    if (!TAKE(&route->region, route->candidates, 2 * (size_t)processors->count)) return false;
    for (int again = 0; again < 2; again++)
        JSON_EACH(json, processors) {
            Candidate candidate = {json, json - processors->items, again ? "cpu" : sw_text_of(json, "name"),
                                   .kind = sw_kind_named(sw_text_of(json, "kind"))};
            if (candidate.name && candidate.kind >= 0 && (!again || sw_kinds[candidate.kind] == &sw_cpu))
                route->candidates[route->candidate_count++] = candidate;
        }
    return true;
}

static Candidate *find_candidate(const Route *route, const char *name) {
    for (int32_t i = 0; name && i < route->candidate_count; i++)
        if (!strcmp(route->candidates[i].name, name)) return &route->candidates[i];
    return NULL;
}

/* Those of its cores that the process may use. `cpu` means all that it may use, and `ort` makes do with them. */
static int32_t find_cores(const Candidate *candidate, int32_t *cores) {
    cpu_set_t allowed = sw_allowed_cores();
    const Json *compiled = sw_json_get(candidate->json, "cores");
    bool is_any = !strcmp(candidate->name, "cpu");
    int32_t count = 0;
    JSON_EACH(json, compiled) {
        int64_t core = sw_json_size(json);
        if (!is_any && core >= 0 && CPU_ISSET(core, &allowed) && count < CPU_SETSIZE) cores[count++] = core;
    }
    return is_any || (!count && !strcmp(candidate->name, "ort")) ? sw_list_cores(&allowed, cores) : count;
}

static void explain_absent_cpu(const Candidate *candidate, const Processor *processor, Message *absence) {
    const char *instructions = sw_text_of(sw_json_get(sw_json_get(candidate->json, "cpu"), "isa"), "name");
    const Json *cores = sw_json_get(candidate->json, "cores");
    if (instructions && !sw_has_instructions(instructions)) {
        sw_append(absence, "this machine has no %s", instructions);
    } else if (!processor->core_count) {
        sw_append(absence, "this process may not use core");
        JSON_EACH(core, cores) sw_append(absence, "%s%jd", core == cores->items ? " " : ",", (intmax_t)sw_json_size(core));
    }
}

/* Gives the candidate an executor, or the reason why it is absent. False for a failure that no other can make up for. */
static bool try_candidate(const Router *router, Candidate *candidate) {
    if (candidate->tried) return true;
    candidate->tried = true;
    int32_t cores[CPU_SETSIZE];
    Processor processor = {candidate->name, sw_text_of(candidate->json, "provider"), cores, find_cores(candidate, cores),
                           .device = sw_size_of(candidate->json, "device")};
    processor.threads = router->threads ? MIN(router->threads, processor.core_count) : sw_thread_count(processor.core_count);
    Message absence = {""};
    if (sw_kinds[candidate->kind] == &sw_cpu) explain_absent_cpu(candidate, &processor, &absence);
    if (!*absence.text) {
        Program *program = sw_program(router->variant, candidate->kind);
        if (!program) return false;
        if ((candidate->executor = sw_new_executor(program, &processor))) return true;
        const char *cause = slicewright_error();
        if (slicewright_error_code() != SLICEWRIGHT_DEVICE_FAILED && slicewright_error_code() != SLICEWRIGHT_ORT_FAILED)
            return false;
        sw_append(&absence, "it did not start (%.*s)", (int)strlen(cause) - 1, cause); /* without its full stop */
    }
    return (candidate->absence = sw_take_text(&router->route->region, absence.text, strlen(absence.text)));
}

static bool has_code(const Router *router, const Candidate *candidate, int64_t unit) {
    return sw_json_is(sw_json_at(sw_json_get(sw_record(router->variant, candidate->kind), "supported"), unit), "true");
}

static void add_slice(Route *route, const Candidate *candidate, int64_t start, int64_t end, const char *mhz) {
    route->slices[route->slice_count++] =
        (Slice){&candidate->executor->processor, start, end, candidate->number, mhz, candidate->executor};
}

/* The first other processor that can run the unit. */
static Candidate *find_stand_in(const Router *router, const Candidate *absent, int64_t unit, const char *missing) {
    const Route *route = router->route;
    for (Candidate *other = route->candidates; other < route->candidates + route->candidate_count; other++) {
        if (!strcmp(other->name, absent->name) || !has_code(router, other, unit)) continue;
        if (!try_candidate(router, other)) return NULL;
        if (other->executor && sw_accepts(other->executor->program, &other->executor->processor, unit)) return other;
    }
    return FAIL_NULL(SLICEWRIGHT_BAD_BUNDLE, "%s Run it on the machine that it is for, or compile it for this one.", missing);
}

static bool add_stand_ins(const Router *router, const Candidate *absent, int64_t start, int64_t end) {
    Route *route = router->route;
    Message line = {""};
    sw_append(&line, "%s is planned for %s, but %s.", router->variant->source->folder, absent->name, absent->absence);
    int64_t first = route->slice_count;
    for (int64_t unit = start; unit < end; unit++) {
        const Candidate *other = find_stand_in(router, absent, unit, line.text);
        if (!other) return false;
        if (unit > start && route->slices[route->slice_count - 1].executor == other->executor)
            route->slices[route->slice_count - 1].end++;
        else add_slice(route, other, unit, unit + 1, NULL);
    }
    for (int64_t i = first, earlier; i < route->slice_count; i++) {
        for (earlier = first; route->slices[earlier].executor != route->slices[i].executor;) earlier++;
        if (earlier == i) sw_append(&line, "%s%s", i == first ? " Using " : ", ", route->slices[i].processor->name);
    }
    sw_append(&line, " instead. `slicewright profile` plans again.");
    if (!strstr(router->warning->text, line.text))
        sw_append(router->warning, "%s%s", *router->warning->text ? "\n" : "", line.text);
    return true;
}

static bool fits(const Router *router, const Json *slices) {
    int64_t unit = 0;
    JSON_EACH(slice, slices) {
        const Candidate *candidate = find_candidate(router->route, sw_text_of(slice, "processor"));
        if (!candidate || sw_size_of(slice, "start") != unit || sw_size_of(slice, "end") <= unit) return false;
        for (int64_t end = sw_size_of(slice, "end"); unit < end; unit++)
            if (!has_code(router, candidate, unit)) return false;
    }
    return slices->type == JSON_ARRAY && unit == router->variant->unit_count;
}

/* Gives the route a new list of slices. */
static bool place_slices(const Router *router, const Json *slices, const char *file) {
    Route *route = router->route;
    route->slice_count = 0;
    if (!TAKE(&route->region, route->slices, router->variant->unit_count)) return false;
    if (!fits(router, slices)) return sw_damaged(router->variant->source, file, "it is the plan of another model");
    JSON_EACH(slice, slices) {
        Candidate *candidate = find_candidate(route, sw_text_of(slice, "processor"));
        int64_t start = sw_size_of(slice, "start"), end = sw_size_of(slice, "end");
        if (!try_candidate(router, candidate)) return false;
        const Json *mhz = sw_json_get(slice, "mhz");
        if (candidate->executor) add_slice(route, candidate, start, end, sw_json_is(mhz, "null") ? NULL : mhz->text);
        else if (!add_stand_ins(router, candidate, start, end)) return false;
    }
    return true;
}

bool sw_open_route(Route *route, const Bundle *bundle, int32_t variant, int32_t threads, Message *warning) {
    Router router = {route, bundle->variants[variant], threads, warning};
    Message name = {""};
    sw_append(&name, variant ? "plan.%d.json" : "plan.json", variant);
    const Json *plan = sw_read_json(&route->region, &bundle->source, name.text);
    if (!plan || !list_candidates(route, sw_json_get(bundle->manifest, "processors"))) return false;
    if (sw_size_of(plan, "version") > PLAN_VERSION)
        return sw_fail(SLICEWRIGHT_BAD_BUNDLE,
                       "The plan %s has format version %jd, and this Slicewright reads up to %d. Upgrade Slicewright.",
                       sw_path(&bundle->source, name.text).text, (intmax_t)sw_size_of(plan, "version"), PLAN_VERSION);
    const Json *by_size = sw_json_get(plan, "by_size");
    if (!TAKE(&route->region, route->by_size, by_size->count)) return false;
    JSON_EACH(json, by_size) {
        if (!place_slices(&router, sw_json_get(json, "slices"), name.text)) return false;
        int64_t most = sw_size_of(json, "most_work");
        route->by_size[route->size_count++] =
            (struct SizeRoute){sw_size_of(json, "least_work"), most < 0 ? INT64_MAX : most, route->slices, route->slice_count};
    }
    return place_slices(&router, sw_json_get(plan, "slices"), name.text);
}

void sw_close_route(Route *route) {
    for (Workspace *workspace = route->idle, *next; workspace; workspace = next) {
        next = workspace->next;
        sw_free_workspace(workspace);
    }
    for (int32_t i = 0; i < route->candidate_count; i++) sw_free_executor(route->candidates[i].executor);
    sw_free_region(&route->region);
}
