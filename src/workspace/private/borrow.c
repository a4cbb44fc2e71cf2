/*
 * After `git switch` inside, the host's index has a protected file's new content, and the file
 * itself is held. A later run that saw the old one would commit that. So while the index agrees
 * with a held file, later synced runs borrow it. In the state folder, held-v1/ has a link from each
 * such workspace to the run that holds them.
 */
#include <fcntl.h>

#include "base/digest.h"
#include "base/path.h"
#include "base/text.h"
#include "workspace/apply/clashes.h"
#include "workspace/git/folder.h"
#include "workspace/private/private.h"
#include "workspace/view/resume.h"

#define LENDERS_FOLDER "held-v1"
#define LARGEST_BORROWED (16 * MIB)

enum {
	LOCK_TIMEOUT_MS = 2000
};

static struct entry_path lender_link(const struct private_view *view)
{
	return entry_path(LENDERS_FOLDER, short_digest(view->stage.workspace).text);
}

static bool is_held_file(const struct stage *stage, const struct staged_change *change)
{
	return change->held && !change->done && is_held_as_executed(change->held) &&
	       S_ISREG(change->mode) && !git_part(stage, change->path);
}

static bool index_agrees(struct crossing *crossing, const struct stage *stage,
			 const struct staged_change *change)
{
	auto_buf struct buf content = { 0 };
	struct error err;
	if (!is_held_file(stage, change) || change->stance != STANDS_AS_BEFORE ||
	    entry_content(stage->tree, change->path, LARGEST_BORROWED, &content) < 0)
		return false;
	struct slice text = slice_of(&content);
	return crossing_is_tracked(crossing, change->path, text, &err) > 0;
}

int view_borrow_held(struct private_view *view, struct error *err)
{
	const struct store *store = view->workspace->context->store;
	struct stage *stage = &view->stage;
	char id[RUN_ID_LEN + 1] = "";
	AUTO(run_close) struct run run = NO_RUN;
	AUTO(stage_close) struct stage lender = NO_STAGE;
	AUTO(crossing_close) struct crossing crossing = { &view->workspace->plan, view->root };
	struct comparison held = { 0 };
	if (readlinkat(store->fd, lender_link(view).text, id, RUN_ID_LEN) != RUN_ID_LEN)
		return 0;
	int found = run_open(store, id, &run) < 0 ? 0
						  : stage_take(stage->lasting, &run, STAGE_FOLDER,
							       LOCK_TIMEOUT_MS, &lender, err);
	if (found < 0 || (found && stage_compare(&lender, &held, err) < 0))
		return fail_within(
			err,
			"git's index has files that run %s holds back, and they cannot be shown",
			id);
	if (found)
		mark_conflicts(&lender, &held);
	vec_each(change, &held.changes)
		if (index_agrees(&crossing, &lender, change))
			vec_push(stage->lasting, &view->borrowed.changes, *change);
	if (!view->borrowed.changes.len) {
		unlinkat(store->fd, lender_link(view).text, 0);
		return 0;
	}
	struct view_writer writer = writer_open(stage, stage->is_layer ? &view->overlay : NULL,
						&view->workspace->plan.identity);
	return lay_changes(stage, &writer, &lender, &view->borrowed, INHERIT_FORK, err) < 0
		       ? -1
		       : stage_save_baseline(stage, false, err);
}

static bool is_borrowed(const struct private_view *view, const struct staged_change *change)
{
	const struct staged_change *lent = comparison_find(&view->borrowed, change->path);
	return lent && lent->mode == change->mode && lent->after.size == change->after.size &&
	       lent->after.modified == change->after.modified;
}

void view_return_held(struct private_view *view, struct comparison *comparison)
{
	const struct stage *stage = &view->stage;
	const struct store *store = view->workspace->context->store;
	AUTO(crossing_close) struct crossing crossing = { &view->workspace->plan, view->root };
	if ((view->workspace->views->has_applied_index || view->workspace->views->has_taken_over) &&
	    vec_any(change, &comparison->changes,
		    !is_borrowed(view, change) && index_agrees(&crossing, stage, change))) {
		mkdirat(store->fd, LENDERS_FOLDER, 0700);
		unlinkat(store->fd, lender_link(view).text, 0);
		if (symlinkat(stage->run->id, store->fd, lender_link(view).text) == 0)
			return;
	}
	/* From the last to the first, so that a folder comes after what it holds. */
	const struct staged_change *waiting = NULL;
	for (size_t i = view->borrowed.changes.len ? comparison->changes.len : 0; i-- > 0;) {
		struct staged_change *change = &comparison->changes.at[i];
		change->done |= is_borrowed(view, change) ||
				(change->implied && change->held &&
				 !(waiting && path_within(change->path, waiting->path)));
		change->implied |= change->done && change->held;
		waiting = change->done ? waiting : change;
	}
	comparison_count(comparison);
}
