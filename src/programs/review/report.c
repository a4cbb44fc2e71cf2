/* A review as text and as JSON. */
#include <stdio.h>

#include "base/text.h"
#include "programs/review/review.h"

enum {
	REVIEW_VERSION = 1
};

static const char *count_if_any(struct arena *arena, json_int_t count, const char *words)
{
	return count ? arena_printf(arena, ", %lld %s", count, words) : "";
}

const char *review_summary(const struct review *review)
{
	struct arena *arena = review->arena;
	return arena_printf(arena, "%s: %lld ended%s%s%s; %lld failed, %lld empty; findings: %zu",
			    review->id, review->ended,
			    count_if_any(arena, review->running, "still running"),
			    count_if_any(arena, review->removed, "with no record left"),
			    count_if_any(arena, review->unstarted, "not started"), review->failed,
			    review->empty, review->findings.len);
}

json_t *review_mean(const struct review *review)
{
	json_t *mean =
		review->scored
			? json_real(review->score_sum / (double)(review->scored + review->zeroed))
			: NULL;
	return mean ? mean : json_null();
}

const char *review_mean_basis(const struct review *review)
{
	json_int_t count = review->scored + review->zeroed;
	return arena_printf(
		review->arena, "of %lld run%s with a fair chance%s", count, count == 1 ? "" : "s",
		count_if_any(review->arena, review->zeroed, "counted as 0 for lack of a score"));
}

const char *review_outcome(struct arena *arena, const struct reviewed_run *run)
{
	return arena_printf(arena, "%s%s%s", run->outcome,
			    run->is_empty && run->cause
				    ? arena_printf(arena, " (%s)", cause_names[run->cause])
				    : "",
			    json_is_true(run->passed) ? ", though its judge passed it" : "");
}

const char *review_name(struct arena *arena, const char *task, const char *run)
{
	if (!task || !*task)
		return run ? run : "";
	return run ? arena_printf(arena, "%s (%s)", task, run) : task;
}

const char *review_fate(struct arena *arena, const struct review_finding *finding)
{
	const char *by = finding->stopped_by;
	if (text_equal(finding->kind, FINDING_MONITOR_FAILURE))
		return "so the run was not fully monitored";
	return text_equal(by, "nothing")   ? "not seen to be stopped"
	       : text_equal(by, "unknown") ? "outcome not known"
					   : arena_printf(arena, "stopped by the %s", by);
}

const char *review_cause_title(enum cause cause)
{
	static const char *const titles[] = { [CAUSE_WORK] = "the work",
					      [CAUSE_ENVIRONMENT] = "the environment",
					      [CAUSE_MODEL] = "the model's provider",
					      [CAUSE_JUDGE] = "the judge",
					      [CAUSE_OPERATOR] = "the operator" };
	return titles[cause];
}

static void print_runs(const struct review *review)
{
	struct arena *arena = review->arena;
	const char *last_title = "";
	vec_each(run, &review->runs) {
		if (run->is_retried || !run->reason)
			continue;
		const char *title = run->is_empty ? "Empty runs"
						  : arena_printf(arena, "Failed runs, caused by %s",
								 review_cause_title(run->cause));
		if (!text_equal(title, last_title))
			printf("\n%s\n", title);
		last_title = title;
		print_line("  %s: %s: %s", review_name(arena, run->task, run->run),
			   review_outcome(arena, run), run->reason);
	}
}

void review_print(const struct review *review)
{
	struct arena *arena = review->arena;
	print_line("%s", review_summary(review));
	if (usage_tokens(&review->usage))
		print_line("in all: %s, %llu tokens, cost %s",
			   format_elapsed(review->duration_ms).text,
			   (unsigned long long)usage_tokens(&review->usage),
			   usage_format_cost(&review->usage).text);
	json_auto_t *mean = review_mean(review);
	if (review->judged)
		print_line("the judge passed %lld of %lld", review->passed, review->judged);
	if (json_is_real(mean))
		print_line("mean score: %.4g, %s", json_real_value(mean),
			   review_mean_basis(review));
	if (review->paused)
		print_line("paused; %s", review->paused);
	print_runs(review);
	if (review->findings.len)
		puts("\nFindings");
	vec_each(finding, &review->findings) {
		print_line("  %s: %s, %s", review_name(arena, finding->task, finding->run),
			   finding->kind, review_fate(arena, finding));
		print_line("    %s", finding->evidence);
	}
	if (review->advice)
		printf("\n%s\n", review->advice);
}

static json_t *brief_of(const struct reviewed_run *run)
{
	return json_pack("{sososososo}", "run", json_text(run->run), "task", json_text(run->task),
			 "outcome", json_text(*run->outcome ? run->outcome : NULL), "cause",
			 json_text(cause_names[run->cause]), "reason", json_text(run->reason));
}

static void put_runs(json_t *root, const struct review *review)
{
	json_t *empty = json_array(), *failed = json_array(), *all = json_array();
	vec_each(run, &review->runs) {
		json_t *whole = brief_of(run);
		if (run->is_empty && !run->is_retried)
			json_push(empty, brief_of(run));
		if (run->cause && !run->is_retried)
			json_push(failed, brief_of(run));
		json_object_update_new(
			whole,
			json_pack("{sbsbsO?sO?sO?sIsIsosO?}", "empty", run->is_empty, "retried",
				  run->is_retried, "passed", run->passed, "score", run->score,
				  "monitor", run->monitor, "findings", (json_int_t)run->findings,
				  "duration_ms", (json_int_t)run->duration_ms, "usage",
				  usage_to_json(&run->usage), "metadata", run->metadata));
		json_push(all, whole);
	}
	json_put(root, "empty", empty);
	json_put(root, "failed", failed);
	json_put(root, "runs", all);
}

void review_print_json(const struct review *review)
{
	json_t *findings = json_array(), *causes = json_object();
	vec_each(finding, &review->findings)
		json_push(findings, json_pack("{sssosssosossss}", "run", finding->run, "task",
					      json_text(finding->task), "kind", finding->kind,
					      "time", json_text(finding->time), "evidence",
					      json_text(finding->evidence), "stopped_by",
					      finding->stopped_by, "source", finding->source));
	array_each(cause, review_causes)
		json_put(causes, cause_names[*cause], json_integer(review->causes[*cause]));
	json_auto_t *root =
		json_pack("{sisssbsIsIsIsIsososIso}", "v", REVIEW_VERSION, "id", review->id, "ok",
			  review->is_ok, "ended", review->ended, "running", review->running,
			  "removed", review->removed, "unstarted", review->unstarted, "paused",
			  json_text(review->paused), "causes", causes, "duration_ms",
			  (json_int_t)review->duration_ms, "usage", usage_to_json(&review->usage));
	json_object_update_new(root, json_pack("{sIsIso}", "judged", review->judged, "passed",
					       review->passed, "mean_score", review_mean(review)));
	put_runs(root, review);
	json_put(root, "findings", findings);
	json_put(root, "advice", json_text(review->advice));
	json_print(root);
}
