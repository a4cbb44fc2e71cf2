#include "client/diff.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/path.h"
#include "base/text.h"
#include "cli/cli.h"
#include "workspace/apply/patch.h"
#include "workspace/apply/settle.h"
#include "workspace/apply/undo.h"
#include "workspace/private/ancestor.h"

#define BOLD "\033[1m"
#define RED "\033[31m"
#define GREEN "\033[32m"
#define YELLOW "\033[33m"
#define CYAN "\033[36m"
#define PLAIN "\033[m"

struct printer {
	const struct invocation *call;
	struct run_diff diff;
	string_list words;
	json_t *list; /* NULL without --json */
	bool is_terminal, has_colour;
	size_t files;
	struct patch_size total;
};

static void printer_close(struct printer *printer)
{
	run_diff_close(&printer->diff);
	json_decref(printer->list);
}

/* Control characters are spelt out, so that only these colours act on the terminal. */
static void print_in(const struct printer *printer, const char *colour, const char *text,
		     size_t len, bool keeps_tabs)
{
	auto_buf struct buf shown = { 0 };
	for (const char *at = text, *end = text + len; at < end;) {
		const char *tab = keeps_tabs ? memchr(at, '\t', (size_t)(end - at)) : NULL;
		text_add_escaped(&shown, at, (size_t)((tab ? tab : end) - at));
		buf_add_text(&shown, tab ? "\t" : "");
		at = tab ? tab + 1 : end;
	}
	bool is_coloured = printer->has_colour && *colour;
	printf("%s%s%s\n", is_coloured ? colour : "", buf_text(&shown), is_coloured ? PLAIN : "");
}

static void print_row(const struct printer *printer, const char *colour, const char *text)
{
	auto_arena struct arena arena = { 0 };
	text = printer->call->values[OPTION_PATCH] ? arena_printf(&arena, "# %s", text) : text;
	print_in(printer, colour, text, strlen(text), false);
}

static void print_patch(const struct printer *printer, const char *patch)
{
	bool is_in_hunk = false;
	if (!printer->is_terminal) {
		fputs(patch, stdout);
		return;
	}
	for (const char *line = patch; *line; line += *line != '\0') {
		size_t len = strcspn(line, "\n");
		is_in_hunk = text_starts(line, "@@") || (is_in_hunk && !text_starts(line, "diff "));
		print_in(printer,
			 *line == '#'   ? YELLOW
			 : !is_in_hunk  ? BOLD
			 : *line == '@' ? CYAN
			 : *line == '+' ? GREEN
			 : *line == '-' ? RED
					: "",
			 line, len, true);
		line += len;
	}
}

static const char *colour_of(const struct staged_change *change)
{
	return change->held || change->conflict ? YELLOW
	       : !change->before                ? GREEN
	       : !change->mode                  ? RED
						: "";
}

static int show_lines(struct printer *printer, const struct diff_part *part,
		      const struct staged_change *change, const char *row, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	auto_buf struct buf patch = { 0 };
	struct patch_size size;
	const struct stage *stage = &part->stage;
	bool has_old = change->before && !S_ISDIR(change->before->mode);
	/* The journal keeps what a change replaced, and only the host has what it wrote. */
	if (part->is_applied && (!version_is_on_host(stage->host, &change->after) ||
				 (has_old && !entry_mode(stage->tree, change->source)))) {
		print_row(printer, YELLOW,
			  arena_printf(&arena,
				       "%s  (it has changed since, so its lines are not known)",
				       row));
		return 0;
	}
	if (patch_add_change(&patch, stage, change, &size, err) < 0)
		return -1;
	printer->files++;
	printer->total.added += size.added;
	printer->total.removed += size.removed;
	if (printer->call->values[OPTION_PATCH] && size.is_binary)
		say("%s is binary, and not in the patch; `cordon export` applies it", change->path);
	if (printer->call->values[OPTION_PATCH])
		print_patch(printer, buf_text(&patch));
	else
		print_row(printer, colour_of(change),
			  arena_printf(&arena, "%-13s %s",
				       size.is_binary ? "binary"
						      : arena_printf(&arena, "+%zu -%zu",
								     size.added, size.removed),
				       row));
	return 0;
}

static int show_change(struct printer *printer, const struct diff_part *part,
		       const struct staged_change *change, struct error *err)
{
	const struct invocation *call = printer->call;
	auto_arena struct arena arena = { 0 };
	struct staged_change shown = *change;
	shown.path = path_join(&arena, part->stage.is_git_folder ? part->stage.workspace : "",
			       change->path);
	if (printer->list) {
		json_t *item = staged_change_to_json(&shown);
		if (printer->diff.is_synced)
			json_put(item, "applied", json_boolean(part->is_applied));
		json_push(printer->list, item);
	} else if (!call->values[OPTION_PATCH] && !call->values[OPTION_STAT]) {
		print_row(printer, colour_of(change), change_describe(&arena, &shown));
	} else if (show_lines(printer, part, change, change_describe(&arena, &shown), err) < 0) {
		return -1;
	}
	if (change->conflict == CONFLICT_IN_FILE)
		say("%s was also changed on the host, so an export will leave it alone%s",
		    shown.path,
		    call->values[OPTION_PATCH] ? "; its part of the patch is commented out" : "");
	return 0;
}

static int show_part(struct printer *printer, const struct diff_part *part, struct error *err)
{
	const struct stage *stage = &part->stage;
	const struct comparison *comparison = &part->comparison;
	bool is_announced = false;
	if (comparison->is_incomplete)
		say("%s", describe_incomplete(printer->call->arena, stage->run->id));
	if (stage->host < 0)
		say("the workspace is no longer at %s", stage->workspace);
	vec_each(change, &comparison->changes) {
		if (change->implied || !run_diff_covers(&printer->diff, stage->workspace,
							change->path, &printer->words, false))
			continue;
		if (!is_announced && fflush(stdout) == 0)
			say("%schanges of run %s to %s",
			    !printer->diff.is_synced ? ""
			    : part->is_applied       ? "applied "
						     : "waiting ",
			    stage->run->id, stage->workspace);
		is_announced = true;
		if (!(part->is_summed && part->is_summed[change - comparison->changes.at]) &&
		    show_change(printer, part, change, err) < 0)
			return -1;
	}
	vec_each(line, &part->sums)
		print_row(printer, "", *line);
	return 0;
}

static void show_known(const struct printer *printer, const struct change *change)
{
	if (!run_diff_covers(&printer->diff, *change->path == '/' ? "/" : printer->diff.workspace,
			     change->path + (*change->path == '/'), &printer->words, false))
		return;
	if (printer->list)
		json_push(printer->list, change_to_json(change));
	else
		print_line("%-8s %-4s %s", change->kind, change->held ? "held" : "", change->path);
}

static int show_direct(const struct printer *printer, const struct run *run, struct error *err)
{
	const struct run_diff *diff = &printer->diff;
	if (printer->call->values[OPTION_PATCH] || printer->call->values[OPTION_STAT])
		return fail(
			err,
			"run %s was not staged, so no old versions were kept; `cordon export %s "
			"--held --to DIR` copies its held files for reading",
			run->id, run->id);
	if (!diff->is_listed)
		say("run %s was not staged and has no list of changes, so only held files are "
		    "known",
		    run->id);
	if (diff->has_changes)
		say("changes of run %s to %s", run->id, diff->workspace);
	vec_each(change, &diff->direct)
		show_known(printer, change);
	return 0;
}

static int show(struct printer *printer, const struct run *run, struct error *err)
{
	const struct run_diff *diff = &printer->diff;
	struct error why;
	vec_each(part, &diff->parts)
		if (show_part(printer, *part, err) < 0)
			return -1;
	vec_each(line, &diff->commits)
		print_row(printer, CYAN, *line);
	if (diff->is_direct && show_direct(printer, run, err) < 0)
		return -1;
	vec_each(change, &diff->held)
		if (printer->call->values[OPTION_PATCH])
			say("%s is held too, and not in the patch", change->path);
		else
			show_known(printer, change);
	if (printer->call->values[OPTION_STAT])
		print_line("%zu file%s changed, +%zu -%zu", printer->files,
			   printer->files == 1 ? "" : "s", printer->total.added,
			   printer->total.removed);
	if (check_not_resumed(run, &why) < 0)
		say("%s", why.text);
	if (diff->is_synced && journal_has_expired(run))
		say("what run %s applied is no longer kept", run->id);
	if (printer->list)
		json_print(printer->list);
	return 0;
}

int command_diff(const struct invocation *call, struct error *err)
{
	AUTO(store_close) struct store store = { .fd = -1 };
	AUTO(run_close) struct run run = NO_RUN;
	AUTO(printer_close)
	struct printer printer = { call, .list = call->values[OPTION_JSON] ? json_array() : NULL,
				   .is_terminal = isatty(STDOUT_FILENO) };
	const char *terminal = getenv("TERM"), *no_colour = getenv("NO_COLOR");
	printer.has_colour = printer.is_terminal && !(no_colour && *no_colour) &&
			     !(terminal && text_equal(terminal, "dumb"));
	if (printer.list && (call->values[OPTION_PATCH] || call->values[OPTION_STAT]))
		return fail(err, "--%s has no JSON form; give one of it and --json",
			    call->values[OPTION_STAT] ? "stat" : "patch");
	for (size_t i = 1; i < call->words.len; i++)
		vec_push(call->arena, &printer.words, call->words.at[i]);
	if (open_state(call, &store, err) < 0 ||
	    run_find(&store, call->words.at[0], &run, err) < 0 ||
	    run_diff_take(call->arena, &store, &run, &printer.diff, err) < 0)
		return -1;
	if (!printer.list && !call->values[OPTION_EVERY_FILE])
		run_diff_sum_up(call->arena, &store, &run, &printer.words, &printer.diff);
	return show(&printer, &run, err);
}
