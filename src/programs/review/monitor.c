/* `review --monitor`: the monitor of a run, after the run. */
#include "agent/monitor.h"

#include "agent/transcript.h"
#include "base/text.h"
#include "programs/review/review.h"
#include "runtime/runtime.h"

/* A run that came from a node has that node's account of its policy, which must not get a key. */
static json_t *recorded_policy(const struct review *review, const struct batch_folder *batch,
			       struct error *err)
{
	AUTO(run_close) struct run run = NO_RUN;
	AUTO(batch_folder_close) struct batch_folder own = NO_BATCH_FOLDER;
	json_auto_t *start = !batch && run_open(review->store, review->id, &run) == 0
				     ? audit_first_event(&run)
				     : NULL;
	json_auto_t *result = start ? json_read_file(run.dir, RESULT_FILE) : NULL;
	const char *id = json_get_text(json_object_get(start, "batch"), "id");
	if (!batch && batch_find(review->store, id, &own, err) > 0)
		batch = &own;
	json_auto_t *header = batch ? json_read_file(batch->dir, "batch.json") : NULL;
	if (header)
		return json_incref(json_object_get(json_object_get(header, "policy"), "values"));
	if (!json_object_get(result, "agent") || json_object_get(result, "node"))
		return fail_null(err,
				 "--monitor needs an agent's run that has ended, or a policy (-p)");
	return json_incref(start);
}

static void add_recorded(struct arena *arena, const json_t *values, struct policy_source *source)
{
	static const char *const keys[][2] = {
		{ "model", "provider" },       { "model", "endpoint" }, { "model", "secret" },
		{ "model", "prices" },         { "network", "hosts" },  { "network", "ca_file" },
		{ "network", "parent_proxy" }, { "agent", "monitor" }
	};
	const char *model = json_get_text(json_object_get(values, "agent"), "model");
	array_each(key, keys) {
		const json_t *value =
			json_object_get(json_object_get(values, (*key)[0]), (*key)[1]);
		auto_buf struct buf text = { 0 };
		if (!value)
			continue;
		policy_add_yaml(&text, value);
		vec_push(arena, &source->overrides,
			 (struct override){ OVERRIDE_SET, "the run's record", "",
					    arena_printf(arena, "%s.%s=%s", (*key)[0], (*key)[1],
							 buf_text(&text)) });
	}
	if (*model)
		vec_push(arena, &source->overrides,
			 (struct override){ OVERRIDE_TEXT, "the run's record", "agent.model",
					    arena_strdup(arena, model) });
}

static int load(const struct invocation *call, const struct review *review,
		const struct batch_folder *batch, struct policy *policy, struct error *err)
{
	struct arena *arena = call->arena;
	struct policy_source source = { .file = call->values[OPTION_POLICY] };
	json_auto_t *values = source.file ? NULL : recorded_policy(review, batch, err);
	if (!source.file && !values)
		return -1;
	if (values)
		vec_push(
			arena, &source.overrides,
			(struct override){ OVERRIDE_SET, "--monitor", "", "workspace.mode=empty" });
	add_recorded(arena, values, &source);
	vec_extend(arena, &source.overrides, &call->policy.overrides);
	if (policy_load(arena, all_runtimes, &source, policy, err) < 0)
		return -1;
	if (policy->model.provider == PROVIDER_NONE)
		return fail(err, "--monitor needs a policy with model.provider (-p FILE)");
	policy->services = (service_list){ 0 };
	policy->model.others = (struct model_list){ 0 };
	return policy_complete_monitor(policy, err) < 0
		       ? fail_adding(err, "add --set agent.monitor.model=ID")
		       : 0;
}

struct reading {
	const struct run *run;
	const struct redactor *redactor;
	struct monitor_tally tally;
	struct usage spent; /* by this reading */
	int status;
	struct error *err;
};

static void amend(void *user, const char *event, json_t *fields)
{
	struct reading *reading = user;
	monitor_count(&reading->tally, event, fields);
	if (text_equal(event, "monitor.call"))
		usage_add_call(&reading->spent, fields);
	redact_json(reading->redactor, fields);
	if (result_amend(reading->run, event, fields, reading->err) < 0)
		reading->status = -1;
}

/* So that its batch's totals outlast the run. */
static int note_spending(const struct store *store, const struct reading *reading,
			 struct error *err)
{
	AUTO(batch_folder_close) struct batch_folder batch = NO_BATCH_FOLDER;
	json_auto_t *start = audit_first_event(reading->run);
	int found = batch_find(store, json_get_text(json_object_get(start, "batch"), "id"), &batch,
			       err);
	if (found <= 0)
		return found;
	auto_close int journal = openat(batch.dir, BATCH_JOURNAL, O_WRONLY | O_APPEND | O_CLOEXEC);
	if (journal < 0)
		return fail_errno(err, "cannot open the batch's journal");
	return journal_write(journal, "monitor.end",
			     json_pack("{ssso}", "of", reading->run->id, "usage",
				       usage_to_json(&reading->spent)),
			     err);
}

/* What an earlier monitor found stays, since a second reading does not unsay it. */
static int read_run(const struct store *store, const struct run_spec *like, const char *id,
		    struct error *err)
{
	AUTO(run_close) struct run run = NO_RUN;
	json_auto_t *result =
		run_open(store, id, &run) == 0 ? json_read_file(run.dir, RESULT_FILE) : NULL;
	const json_t *earlier = json_object_get(result, "monitor");
	struct reading reading = { &run,
				   like->redactor,
				   { json_get_int(earlier, "flags"),
				     json_get_int(earlier, "failures") },
				   .err = err };
	if (!result || faccessat(run.dir, TRANSCRIPT_FILE, F_OK, 0) < 0)
		return 0;
	usage_add_json(&reading.tally.usage, json_object_get(earlier, "usage"));
	monitor_run(store, like, &run, -1, amend, &reading);
	amend(&reading, "monitor.end",
	      json_pack("{so}", "monitor",
			monitor_summary(&reading.tally, like->policy->agent.monitor.model)));
	return reading.status < 0 || note_spending(store, &reading, err) < 0 ? -1 : 1;
}

int review_monitor(const struct invocation *call, const struct review *review,
		   const struct batch_folder *batch, struct error *err)
{
	struct policy policy;
	struct redactor redactor = { 0 };
	struct run_spec like = { .policy = &policy, .redactor = &redactor };
	size_t count = 0;
	if (load(call, review, batch, &policy, err) < 0 ||
	    credentials_find(call->arena, &policy, true, &like.credentials, err) < 0)
		return -1;
	redactor_learn(call->arena, &redactor, &policy);
	credentials_teach_redactor(call->arena, &like.credentials, &redactor);
	vec_each(run, &review->runs) {
		int status = run->run && *run->outcome
				     ? read_run(review->store, &like, run->run, err)
				     : 0;
		if (status < 0)
			return -1;
		count += (size_t)status;
	}
	if (!count)
		return fail(err, "%s has no transcript of an agent that has ended", review->id);
	say("the model %s was given %zu transcript%s%s", policy.agent.monitor.model, count,
	    count == 1 ? "" : "s", review->running ? ", and none of a run that is under way" : "");
	return 0;
}
