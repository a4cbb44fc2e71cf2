/* The tool list_changes. It shows no patch, whose old lines could come from a hidden file. */
#include "mcp/session.h"
#include "workspace/view/compare.h"

enum {
	MOST_LISTED = 1000,
	LOCK_TIMEOUT_MS = 5000
};

static void answer_with_changes(struct job *job, json_t *structure)
{
	auto_buf struct buf text = { 0 };
	bool is_staged = job->session->served->policy->workspace.mode == WORKSPACE_STAGED;
	json_put(structure, "staged", json_boolean(is_staged));
	changes_into_answer(structure, MOST_LISTED, &text);
	buf_add_text(&text, text.len ? "" : "no changes\n");
	job_answer(job, text.data, structure, false);
}

static void on_changes_told(struct job *job)
{
	if (json_is_array(json_object_get(job->call.reply, "changes")))
		answer_with_changes(job, json_incref(job->call.reply));
	else
		job_fail(job,
			 "the changes are not known, because the workspace could not be followed");
}

void begin_list_changes(struct job *job)
{
	const struct served *served = job->session->served;
	auto_arena struct arena arena = { 0 };
	AUTO(stage_close) struct stage stage = NO_STAGE;
	struct comparison comparison;
	struct error err;
	bool is_staged = served->policy->workspace.mode == WORKSPACE_STAGED;
	int found = !is_staged ? 0
			       : stage_take(&arena, served->run, STAGE_FOLDER, LOCK_TIMEOUT_MS,
					    &stage, &err);
	if (found == 0) {
		struct order order = order_of(&job->arena, REQUEST_CHANGES, NULL, 0);
		job_order(job, &order, on_changes_told);
	} else if (found < 0 || stage_compare(&stage, &comparison, &err) < 0) {
		job_fail(job, "%s", err.text);
	} else {
		answer_with_changes(job,
				    json_pack("{so}", "changes", comparison_to_json(&comparison)));
	}
}
