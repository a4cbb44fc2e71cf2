#include <stdio.h>

#include "base/text.h"
#include "document/document.h"
#include "programs/review/review.h"

enum {
	REVIEW_VERSION = 1
};

static const char *count_if_any(struct arena *arena, json_int_t count, const char *words)
{
	return count ? arena_printf(arena, ", %lld %s", count, words) : "";
}

static const char *summary_of(const struct review *review)
{
	struct arena *arena = review->arena;
	return arena_printf(arena, "%s: %lld ended%s%s%s; %zu failed, %zu empty; findings: %zu",
			    review->id, review->ended,
			    count_if_any(arena, review->running, "still running"),
			    count_if_any(arena, review->removed, "with no record left"),
			    count_if_any(arena, review->unstarted, "not started"),
			    review->failed.len, review->empty.len, review->findings.len);
}

static const char *name_of(struct arena *arena, const char *task, const char *run)
{
	if (!task || !*task)
		return run ? run : "";
	return run ? arena_printf(arena, "%s (%s)", task, run) : task;
}

static const char *stopped_in_words(struct arena *arena, const char *by)
{
	return text_equal(by, "nothing")   ? "not seen to be stopped"
	       : text_equal(by, "unknown") ? "outcome not known"
					   : arena_printf(arena, "stopped by the %s", by);
}

static void print_runs(struct arena *arena, const char *title, const reviewed_run_list *runs)
{
	if (runs->len)
		printf("\n%s\n", title);
	vec_each(run, runs)
		print_line("  %s: %s: %s", name_of(arena, run->task, run->run), run->outcome,
			   run->reason);
}

void review_print(const struct review *review)
{
	struct arena *arena = review->arena;
	print_line("%s", summary_of(review));
	print_runs(arena, "Failed runs", &review->failed);
	print_runs(arena, "Empty runs", &review->empty);
	if (review->findings.len)
		puts("\nFindings");
	vec_each(finding, &review->findings) {
		print_line("  %s: %s, %s", name_of(arena, finding->task, finding->run),
			   finding->kind, stopped_in_words(arena, finding->stopped_by));
		print_line("    %s", finding->evidence);
	}
	if (review->advice)
		printf("\n%s\n", review->advice);
}

static json_t *runs_to_json(const reviewed_run_list *runs)
{
	json_t *list = json_array();
	vec_each(run, runs)
		json_push(list, json_pack("{sosososo}", "run", json_text(run->run), "task",
					  json_text(run->task), "outcome", json_text(run->outcome),
					  "reason", json_text(run->reason)));
	return list;
}

void review_print_json(const struct review *review)
{
	json_t *findings = json_array();
	vec_each(finding, &review->findings)
		json_push(findings, json_pack("{sssosssosossss}", "run", finding->run, "task",
					      json_text(finding->task), "kind", finding->kind,
					      "time", json_text(finding->time), "evidence",
					      json_text(finding->evidence), "stopped_by",
					      finding->stopped_by, "source", finding->source));
	json_auto_t *root =
		json_pack("{sisssbsIsIsIsIsosososo}", "v", REVIEW_VERSION, "id", review->id, "ok",
			  review->is_ok, "ended", review->ended, "running", review->running,
			  "removed", review->removed, "unstarted", review->unstarted, "failed",
			  runs_to_json(&review->failed), "empty", runs_to_json(&review->empty),
			  "findings", findings, "advice", json_text(review->advice));
	json_print(root);
}

static void add_runs(struct document *document, const char *id, const char *title,
		     const reviewed_run_list *runs)
{
	if (!runs->len)
		return;
	document_section(document, id, title);
	document_table(document, "Run", "Outcome", "Why");
	vec_each(run, runs)
		document_row(document, name_of(document->arena, run->task, run->run), run->outcome,
			     run->reason);
}

void review_as_html(const struct review *review, struct buf *out)
{
	struct arena *arena = review->arena;
	json_auto_t *root = json_pack(
		"{sosbsssososo}", "title", json_sprintf("Review of %s", review->id), "done",
		review->is_ok, "verdict", review->is_ok ? "Nothing found" : "Needs a look", "todo",
		json_texts(&review->advice, review->advice != NULL), "summary",
		json_text(summary_of(review)), "sections", json_array());
	struct document document = { .arena = arena, .root = root };
	add_runs(&document, "failed", "Failed runs", &review->failed);
	add_runs(&document, "empty", "Empty runs", &review->empty);
	if (review->findings.len) {
		document_section(&document, "findings", "Findings");
		document_table(&document, "Run", "Kind", "Evidence", "Fate");
	}
	vec_each(finding, &review->findings)
		document_row(&document, name_of(arena, finding->task, finding->run), finding->kind,
			     finding->evidence, stopped_in_words(arena, finding->stopped_by));
	document_as_html(root, out);
}
