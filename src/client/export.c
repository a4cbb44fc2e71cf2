#include "client/export.h"

#include <limits.h>
#include <poll.h>

#include "base/path.h"
#include "base/text.h"
#include "client/access.h"
#include "workspace/apply/apply.h"
#include "workspace/apply/clashes.h"
#include "workspace/apply/journal.h"
#include "workspace/apply/objects.h"
#include "workspace/apply/settle.h"
#include "workspace/private/ancestor.h"
#include "workspace/scan/held.h"

enum {
	READER_TIMEOUT_MS = 10000
};

struct part {
	struct stage stage;
	struct comparison comparison;
	struct export_job job;
};

/* A run can have both staged changes and files that the sweep took from its mounts. */
struct exporter {
	struct arena *arena;
	const struct export_order *order;
	struct run_access access;
	struct part parts[STAGE_FOLDER_COUNT];
	size_t part_count;
	held_list files;
	json_t *list; /* NULL without --json */
	size_t failed;
};

#define each_part(part, exporter) \
	for (struct part * (part) = (exporter)->parts; \
	     (part) < (exporter)->parts + (exporter)->part_count; (part)++)

static void exporter_close(struct exporter *exporter)
{
	json_decref(exporter->list);
	each_part(part, exporter) stage_close(&part->stage);
	access_close(&exporter->access);
}

static bool is_named_by(struct arena *arena, const struct held_file *file, const char *word)
{
	return path_within(named_path(arena, file->root, word),
			   path_join(arena, file->root, file->path));
}

/* Adds the word to each job's paths. */
static bool names_staged_change(struct exporter *exporter, const char *word)
{
	bool found = false;
	each_part(part, exporter)
	{
		const char *workspace = part->stage.is_git_folder ? exporter->access.workspace
								  : part->stage.workspace;
		const char *below =
			named_below(exporter->arena, workspace, part->stage.workspace, word);
		vec_push(exporter->arena, &part->job.paths, below);
		found |= vec_any(change, &part->comparison.changes,
				 path_within(below, change->path));
	}
	return found;
}

static int choose(struct exporter *exporter, struct error *err)
{
	struct arena *arena = exporter->arena;
	const struct export_order *order = exporter->order;
	const char *id = exporter->access.run.id;
	held_list all = { 0 };
	if (!order->drops && held_read(arena, &exporter->access.run, &all, err) < 0)
		return -1;
	vec_each(word, &order->paths) {
		bool found = names_staged_change(exporter, *word);
		vec_each(file, &all)
			found |= is_named_by(arena, file, *word);
		if (order->is_found)
			order->is_found[word - order->paths.at] |= found;
		else if (!found)
			return fail(err,
				    "run %s holds nothing %sat %s; `cordon diff %s` lists what it "
				    "holds",
				    id, order->drops ? "staged " : "",
				    exporter->part_count
					    ? named_path(arena, exporter->access.workspace, *word)
					    : *word,
				    id);
	}
	vec_each(file, &all) {
		bool wanted = !order->paths.len;
		vec_each(word, &order->paths)
			wanted |= is_named_by(arena, file, *word);
		if (wanted)
			vec_push(arena, &exporter->files, *file);
	}
	each_part(part, exporter) if (export_choose(&part->job, err) < 0) return -1;
	return 0;
}

static bool is_listed(const struct part *part, const struct staged_change *change)
{
	return !change->implied && (change->chosen || export_covers(&part->job, change->path));
}

/* A live sandbox's requests wait meanwhile, so a pager gets only so long. */
static int write_list(const struct exporter *exporter, struct slice rest, struct error *err)
{
	for (struct slice part; rest.len;) {
		slice_take(&rest, MIN(rest.len, PIPE_BUF), &part);
		if (exporter->access.is_live &&
		    poll(&(struct pollfd){ STDOUT_FILENO, POLLOUT, 0 }, 1, READER_TIMEOUT_MS) == 0)
			return fail(err,
				    "nothing was exported, since nobody reads the list and the "
				    "sandbox's requests wait for it; page through `cordon diff %s` "
				    "instead",
				    exporter->access.run.id);
		if (write_all(STDOUT_FILENO, part.ptr, part.len) < 0)
			return fail_errno(err, "nothing was exported: cannot list the changes");
	}
	return 0;
}

static int list_staged(const struct exporter *exporter, const struct part *part, struct error *err)
{
	auto_buf struct buf text = { 0 };
	const struct export_job *job = &part->job;
	if (part->comparison.changes.len && !exporter->list && !exporter->order->task)
		say("%s run %s to %s", job->drops ? "dropping changes of" : "exporting",
		    exporter->access.run.id, job->to ? job->to : part->stage.workspace);
	vec_each(change, &part->comparison.changes) {
		auto_arena struct arena arena = { 0 };
		if (exporter->list || !is_listed(part, change))
			continue;
		const char *line = part->job.drops
					   ? arena_printf(&arena, "dropped       %s", change->path)
					   : change_describe(&arena, change);
		text_add_escaped(&text, line, strlen(line));
		buf_add_byte(&text, '\n');
	}
	return write_list(exporter, slice_of(&text), err);
}

static int record_export(struct exporter *exporter, struct error *err)
{
	const struct export_order *order = exporter->order;
	json_t *paths = json_array();
	bool has_any = order->held_too && exporter->files.len;
	each_part(part, exporter)
	{
		has_any |= part->job.chosen != 0;
		export_add_paths(&part->job, paths);
	}
	vec_each(file, &exporter->files)
		if (order->held_too)
			json_push(paths,
				  json_text(path_join(exporter->arena, file->root, file->path)));
	json_auto_t *fields = export_describe(&(struct export_job){ .held_too = order->held_too,
								    .drops = order->drops,
								    .to = order->to },
					      paths);
	return has_any && access_record(&exporter->access, "export", json_incref(fields), err) < 0
		       ? fail_within(err, "nothing was exported")
		       : 0;
}

static void report_staged(struct exporter *exporter, const struct part *part)
{
	size_t held = 0;
	bool keeps_history = false, keeps_worktree = false;
	string_list lines = { 0 };
	vec_each(change, &part->comparison.changes) {
		if (change->problem && change->conflict != CONFLICT_IN_REPOSITORY)
			say("%s was not exported: %s", change->path, change->problem);
		if (!is_listed(part, change))
			continue;
		if (!change->chosen && change->replaces_hidden)
			say("%s stays staged, since it would replace a hidden file; `--held --to "
			    "DIR` copies it, and `--held` replaces the host's only if you name "
			    "this path",
			    change->path);
		else
			held += !change->chosen && !change->is_unsure && !change->removes_history;
		if (!change->chosen && change->removes_history)
			*(is_of_worktree(&part->stage, change->path) ? &keeps_worktree
								     : &keeps_history) = true;
		if (!exporter->list)
			continue;
		json_t *item = staged_change_to_json(change);
		json_put(item, "root", json_text(part->stage.workspace));
		json_put(item, "exported", json_boolean(change->done && !part->job.drops));
		json_put(item, "reason",
			 json_text(part->job.drops  ? "it was dropped"
				   : change->chosen ? change->problem
						    : change->held));
		json_push(exporter->list, item);
	}
	describe_kept_repositories(exporter->arena, &part->stage, &part->comparison, &lines);
	vec_each(line, &lines)
		say("%s", *line);
	if (part->comparison.is_incomplete && !part->job.drops)
		say("%s", describe_incomplete(exporter->arena, exporter->access.run.id));
	if (keeps_history)
		say("a repository's history stays on the host; `cordon export %s --held PATH` "
		    "removes it, if PATH is its folder",
		    exporter->access.run.id);
	else if (keeps_worktree)
		say("%s", KEPT_WORKTREE);
	if (held && !exporter->list)
		say("%zu held back; `cordon diff %s --patch` shows them, and `--held` exports them "
		    "too",
		    held, exporter->access.run.id);
}

static void let_go(struct exporter *exporter)
{
	each_part(part, exporter) stage_unlock(&part->stage);
	call_close(&exporter->access.supervisor);
}

static int export_staged(struct exporter *exporter, struct part *part, struct error *err)
{
	struct export_job *job = &part->job;
	vec_each(change, &part->comparison.changes) {
		change->done = job->drops && change->chosen;
		/* The host has not got it, so a later export must not take the host's for the run's
		 * own. */
		change->stance = change->done ? STANDS_APART : change->stance;
	}
	if (job->chosen && !job->drops && export_apply(job, err) < 0)
		return -1;
	exporter->failed += job->failed;
	int status = job->to || !job->chosen    ? 0
		     : exporter->access.is_live ? stage_absorb(job->stage, job->comparison, err)
						: stage_settle(job->stage, job->comparison, err);
	return status;
}

static void give_back_files(struct exporter *exporter)
{
	const char *to = exporter->order->to;
	bool giving = exporter->order->held_too;
	struct error err;
	vec_each(file, &exporter->files) {
		bool given = giving && held_give_back(&exporter->access.run, file, to, &err) == 0;
		if (giving && !given) {
			say("%s stays held: %s", file->path, err.text);
			exporter->failed++;
		}
		if (given && !to && file->earlier)
			say("%s was held %zu times, and this is the newest; `--held --to DIR` now "
			    "copies the one before",
			    file->path, file->earlier + 1);
		if (!exporter->list) {
			print_line("%-8s %s", given ? "exported" : "held",
				   path_join(exporter->arena, given && to ? to : file->root,
					     file->path));
			continue;
		}
		json_t *item = json_pack("{sssbso}", "kind", "added", "held", !given, "root",
					 json_text(file->root));
		json_put_bytes(item, "path", file->path, strlen(file->path));
		json_push(exporter->list, item);
	}
	if (!exporter->list && exporter->files.len && !giving)
		say("%s, since the host could execute these; `--held --to DIR` copies them for "
		    "reading, and `--held` puts them back",
		    exporter->part_count && exporter->parts[0].job.chosen ? "the held files stay"
									  : "nothing was exported");
}

static int open_stages(struct exporter *exporter, const struct store *store, struct error *err)
{
	const struct export_order *order = exporter->order;
	const struct run *run = &exporter->access.run;
	array_each(folder, stage_folders) {
		struct part *part = &exporter->parts[exporter->part_count++];
		int found =
			stage_take(exporter->arena, run, *folder, WAIT_FOR_LOCK, &part->stage, err);
		if (found < 0 || (found && stage_compare(&part->stage, &part->comparison, err) < 0))
			return -1;
		if (!found) {
			stage_close(&part->stage);
			exporter->part_count--;
			continue;
		}
		if (path_within(store->path, part->stage.workspace) && !order->to && !order->drops)
			return fail(err,
				    "run %s has no folder of its own to go back to; add --to DIR",
				    run->id);
		hold_unsure(&part->stage, &part->comparison);
		part->job = (struct export_job){ &part->stage, &part->comparison,
						 .held_too = order->held_too, .drops = order->drops,
						 .to = order->to && part->stage.is_git_folder
							       ? path_join(exporter->arena,
									   order->to, ".git")
							       : order->to };
	}
	return 0;
}

static int export_parts(struct exporter *exporter, struct error *err)
{
	int status = 0;
	size_t done = 0;
	each_part(part, exporter) if (list_staged(exporter, part, err) < 0) return -1;
	if (record_export(exporter, err) < 0)
		return -1;
	while (status == 0 && done < exporter->part_count)
		status = export_staged(exporter, &exporter->parts[done++], err);
	/* What is printed from here on must not hold the sandbox. Held files still need it idle. */
	if (exporter->access.is_live && !(exporter->order->held_too && exporter->files.len))
		let_go(exporter);
	for (size_t i = 0; i < done; i++)
		report_staged(exporter, &exporter->parts[i]);
	return status;
}

int export_run(struct arena *arena, const struct store *store, const struct export_order *order,
	       struct error *err)
{
	AUTO(exporter_close)
	struct exporter exporter = { arena, order, NO_ACCESS,
				     .list = order->list ? json_array() : NULL };
	if (access_open(arena, store, order->reference, &exporter.access, err) < 0 ||
	    open_stages(&exporter, store, err) < 0 || choose(&exporter, err) < 0 ||
	    (!exporter.part_count && !exporter.files.len &&
	     check_not_resumed(&exporter.access.run, err) < 0) ||
	    export_parts(&exporter, err) < 0)
		return -1;
	journals_prune(store, &exporter.access.run, false);
	give_back_files(&exporter);
	let_go(&exporter);
	json_each(item, exporter.list) {
		if (order->task)
			json_object_update_new(item, json_pack("{ssss}", "task", order->task, "run",
							       exporter.access.run.id));
		json_array_append(order->list, item);
	}
	if (!exporter.list && !exporter.files.len &&
	    !(exporter.part_count && exporter.parts[0].comparison.changes.len) &&
	    exporter.part_count < 2)
		say("run %s has nothing to export", exporter.access.run.id);
	return exporter.failed ? EXIT_REFUSED : 0;
}
