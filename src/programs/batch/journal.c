#include "programs/batch/journal.h"

#include "base/file.h"

int journal_task_start(int journal, const struct batch_task *task, const char *run, bool is_lasting,
		       struct error *err)
{
	json_t *fields = json_pack("{sssIss}", "task", task->id, "number", (json_int_t)task->number,
				   "run", run);
	if (journal_write(journal, "task.start", fields, err) < 0)
		return -1;
	return is_lasting && fdatasync(journal) < 0
		       ? fail_errno(err, "cannot write the batch's journal")
		       : 0;
}

int journal_task_end(int journal, const char *task, size_t number, const json_t *result,
		     struct error *err)
{
	/* A node chooses the reason, so its length is bounded. */
	auto_arena struct arena arena = { 0 };
	const char *reason = json_string_value(json_object_get(result, "reason"));
	json_t *fields = json_pack(
		"{sssIss*ssso}", "task", task, "number", (json_int_t)number, "run",
		json_string_value(json_object_get(result, "id")), "outcome",
		json_get_text(result, "outcome"), "reason",
		json_text(reason ? arena_printf(&arena, "%.*s", LONGEST_REASON, reason) : NULL));
	json_put(fields, "cause", json_text(cause_names[cause_in(result)]));
	/* So that a batch's totals and scores outlast its runs. */
	const json_t *judge = json_object_get(result, "judge");
	if (judge)
		json_put(fields, "judge",
			 json_pack("{sbsO?}", "passed", json_get_bool(judge, "passed"), "score",
				   json_is_number(json_object_get(judge, "score"))
					   ? json_object_get(judge, "score")
					   : NULL));
	if (json_get_int(result, "duration_ms") > 0)
		json_object_set(fields, "duration_ms", json_object_get(result, "duration_ms"));
	struct usage usage = usage_in(result);
	if (json_object_get(result, "usage"))
		json_put(fields, "usage", usage_to_json(&usage));
	return journal_write(journal, "task.end", fields, err);
}
