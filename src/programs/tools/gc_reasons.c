#include "programs/tools/gc_reasons.h"

#include "base/text.h"
#include "programs/review/review.h"
#include "record/retention.h"

static bool open_batch(const struct store *store, const json_t *start, struct batch_folder *batch)
{
	return batch_find(store, json_get_text(json_object_get(start, "batch"), "id"), batch,
			  &(struct error){ 0 }) > 0;
}

/* Its changes cannot be applied before the batch ends. */
bool gc_is_of_running_batch(const struct store *store, const struct run *run)
{
	AUTO(batch_folder_close) struct batch_folder batch = NO_BATCH_FOLDER;
	json_auto_t *start = audit_first_event(run);
	return open_batch(store, start, &batch) && batch_owner(&batch, &(pid_t){ 0 });
}

/* A held file is a change that waits, and is kept as one. */
static bool has_findings(const struct store *store, const struct run *run)
{
	auto_arena struct arena arena = { 0 };
	AUTO(review_close) struct review review = review_of_run(&arena, store, run);
	return vec_any(finding, &review.findings, !text_equal(finding->kind, "held-file"));
}

const char *gc_reason_to_keep(const struct store *store, const struct run *run,
			      const json_t *judges)
{
	AUTO(batch_folder_close) struct batch_folder batch = NO_BATCH_FOLDER;
	json_auto_t *start = audit_first_event(run);
	json_auto_t *result = json_read_file(run->dir, RESULT_FILE);
	bool has_batch = open_batch(store, start, &batch);
	enum retention retention = retention_of(run->dir);
	if (!retention && has_batch)
		retention = retention_of(batch.dir);
	if (retention)
		return retention == RETENTION_KEPT ? "`cordon keep` has marked" : NULL;
	/* A node's record has gone to the host that has the batch. */
	bool is_on_node =
		json_object_get(start, "batch") && !has_batch && !json_object_get(result, "node");
	if (is_on_node || json_object_get(start, "peer_of") || json_object_get(judges, run->id))
		return NULL;
	if (json_get_bool(json_object_get(result, "judge"), "passed"))
		return "has work that its judge confirmed";
	return has_findings(store, run) ? "has findings" : NULL;
}
