#include "workspace/apply/configs.h"

#include "base/path.h"
#include "base/text.h"
#include "workspace/git/folder.h"

/* NULL if it cannot be read, or is no text. A missing file may count as an empty one. */
static const char *text_at(const struct stage *stage, int root, const char *path,
			   bool may_be_missing)
{
	auto_buf struct buf text = { 0 };
	if (entry_content(root, path, GIT_LARGEST_CONFIG, &text) < 0)
		return may_be_missing && errno == ENOENT ? "" : NULL;
	return strlen(buf_text(&text)) == text.len ? arena_strdup(stage->arena, buf_text(&text))
						   : NULL;
}

static bool merge_with_host(const struct stage *stage, const struct staged_change *change,
			    struct config_change *config)
{
	struct config_merge *merge = &config->merge;
	struct error err;
	*merge = (struct config_merge){ merge->base, merge->changed,
					text_at(stage, stage->host, change->path, !change->before),
					.only_harmless = !config->takes_all };
	merge->compared =
		merge->target ? git_config_without_credentials(stage->arena, merge->target, &err)
			      : NULL;
	return merge->compared && git_config_merge(stage->arena, merge, &err) > 0;
}

static bool is_named_by_policy(const struct stage *stage, const char *path)
{
	for (; *path; path = path_parent(stage->arena, path)) {
		struct subject subject = subject_of(path, false);
		if (patterns_match(&stage->sweep_plan.rules.policy->workspace.protect, &subject))
			return true;
	}
	return false;
}

void judge_config(const struct stage *stage, struct staged_change *change)
{
	const struct original *before = change->before;
	if (!S_ISREG(change->mode) || (change->held && !is_held_as_executed(change->held)) ||
	    (before ? !before->settings
		    : !change->held || !is_git_config(stage, stage->tree, change->path)))
		return;
	/* A working file must arrive byte for byte, unless the host's has credentials to keep. */
	if (!(before && before->flags & ALTERED) &&
	    !lies_in_git_folder(stage, before ? stage->host : stage->tree, change->path))
		return;
	struct config_change *config = arena_alloc(stage->arena, sizeof *config);
	config->merge = (struct config_merge){ before ? before->settings : "",
					       text_at(stage, stage->tree, change->path, false) };
	config->takes_all = !change->held;
	if (!config->merge.changed || !merge_with_host(stage, change, config))
		return;
	change->config = config;
	if (change->held && is_named_by_policy(stage, change->path)) {
		config->merge.carried = 0;
		return;
	}
	change->held = config->merge.held_key
			       ? arena_printf(stage->arena,
					      "it changes %s, which is not known to be harmless",
					      config->merge.held_key)
			       : NULL;
	change->implied = !change->held && !config->merge.carried && !config->merge.conflicting_key;
}

bool config_merge_again(const struct stage *stage, struct staged_change *change)
{
	struct config_change *config = change->config;
	bool is_withheld = !config->merge.carried && change->held && !config->takes_all;
	if (!merge_with_host(stage, change, config) || config->merge.conflicting_key)
		return false;
	config->merge.carried = is_withheld ? 0 : config->merge.carried;
	return true;
}

struct original config_merged_original(const struct staged_change *change)
{
	const char *text = change->config->merge.new_base;
	struct original original = { change->path, change->mode,
				     HAS_DIGEST | ALTERED | APPLIED | USED, (off_t)strlen(text),
				     .settings = text };
	content_digest(slice_of_text(text), original.digest);
	return original;
}
