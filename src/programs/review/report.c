#include <stdio.h>

#include "base/text.h"
#include "document/document.h"
#include "programs/review/review.h"

static const char *const run_lists[][2] = { { "failed", "Failed runs" },
					    { "empty", "Empty runs" } };

static const char *summary_of(struct arena *arena, const json_t *review)
{
	json_int_t running = json_integer_value(json_object_get(review, "running")),
		   removed = json_integer_value(json_object_get(review, "removed")),
		   unstarted = json_integer_value(json_object_get(review, "unstarted"));
	return arena_printf(
		arena, "%s: %lld ended%s%s%s; %zu failed, %zu empty; findings: %zu",
		json_get_text(review, "id"), json_integer_value(json_object_get(review, "ended")),
		running ? arena_printf(arena, ", %lld still running", running) : "",
		removed ? arena_printf(arena, ", %lld with no record left", removed) : "",
		unstarted ? arena_printf(arena, ", %lld not started", unstarted) : "",
		json_array_size(json_object_get(review, "failed")),
		json_array_size(json_object_get(review, "empty")),
		json_array_size(json_object_get(review, "findings")));
}

static const char *name_of(struct arena *arena, const json_t *entry)
{
	const char *task = json_get_text(entry, "task"), *run = json_get_text(entry, "run");
	return *task && *run ? arena_printf(arena, "%s (%s)", task, run) : *task ? task : run;
}

static const char *stopped_in_words(struct arena *arena, const json_t *finding)
{
	const char *by = json_get_text(finding, "stopped_by");
	return text_equal(by, "nothing")   ? "not seen to be stopped"
	       : text_equal(by, "unknown") ? "outcome not known"
					   : arena_printf(arena, "stopped by the %s", by);
}

void review_print(const json_t *review)
{
	auto_arena struct arena arena = { 0 };
	size_t index;
	json_t *entry;
	print_line("%s", summary_of(&arena, review));
	array_each(list, run_lists) {
		json_array_foreach(json_object_get(review, (*list)[0]), index, entry) {
			if (!index)
				printf("\n%s\n", (*list)[1]);
			print_line("  %s: %s: %s", name_of(&arena, entry),
				   json_get_text(entry, "outcome"), json_get_text(entry, "reason"));
		}
	}
	json_array_foreach(json_object_get(review, "findings"), index, entry) {
		if (!index)
			puts("\nFindings");
		print_line("  %s: %s, %s", name_of(&arena, entry), json_get_text(entry, "kind"),
			   stopped_in_words(&arena, entry));
		print_line("    %s", json_get_text(entry, "evidence"));
	}
	if (*json_get_text(review, "advice"))
		printf("\n%s\n", json_get_text(review, "advice"));
}

void review_as_html(const json_t *review, struct buf *out)
{
	auto_arena struct arena arena = { 0 };
	bool is_well = json_is_true(json_object_get(review, "ok"));
	json_auto_t *root =
		json_pack("{sosbsss[]sos[]}", "title",
			  json_sprintf("Review of %s", json_get_text(review, "id")), "done",
			  is_well, "verdict", is_well ? "Nothing found" : "Needs a look", "todo",
			  "summary", json_text(summary_of(&arena, review)), "sections");
	struct document document = { &arena, root };
	size_t index;
	json_t *entry;
	if (*json_get_text(review, "advice"))
		json_push(json_object_get(root, "todo"),
			  json_text(json_get_text(review, "advice")));
	array_each(list, run_lists) {
		json_array_foreach(json_object_get(review, (*list)[0]), index, entry) {
			if (!index) {
				document_section(&document, (*list)[0], (*list)[1]);
				document_table(&document, "Run", "Outcome", "Why");
			}
			document_row(&document, name_of(&arena, entry),
				     json_get_text(entry, "outcome"),
				     json_get_text(entry, "reason"));
		}
	}
	json_array_foreach(json_object_get(review, "findings"), index, entry) {
		if (!index) {
			document_section(&document, "findings", "Findings");
			document_table(&document, "Run", "Kind", "Evidence", "Fate");
		}
		document_row(&document, name_of(&arena, entry), json_get_text(entry, "kind"),
			     json_get_text(entry, "evidence"), stopped_in_words(&arena, entry));
	}
	document_as_html(root, out);
}
