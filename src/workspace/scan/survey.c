#include "workspace/scan/survey.h"

#include "base/path.h"
#include "base/text.h"

void survey_visit(struct survey *survey, struct walk_entry *entry)
{
	buf_truncate(&survey->host_path, 0);
	buf_add_text(&survey->host_path, survey->root->path);
	buf_add_byte(&survey->host_path, '/');
	buf_add_text(&survey->host_path, entry->path);
	survey->place = place_of(survey->rules, survey->root, survey->host_path.data,
				 entry->type == DT_DIR);
	entry->flags = entry->folder->flags & INHERITED_FLAGS;
	if (is_unprotected(survey->rules, &survey->place))
		entry->flags |= IN_UNPROTECTED;
	if (entry->type == DT_DIR && text_equal(entry->name, "node_modules"))
		entry->flags |= IN_PACKAGES;
}

/*
 * git knows its folders by what they hold, so a bare repository under any name counts. One that
 * worktrees share needs no HEAD of its own.
 */
void survey_enter(struct walk_folder *folder)
{
	bool has_head = walk_folder_has(folder, "HEAD");
	if (strcasecmp(path_name(folder->path), ".git") == 0 ||
	    (has_head && walk_folder_has(folder, "commondir")) ||
	    (walk_folder_has(folder, "objects") && walk_folder_has(folder, "refs") &&
	     (has_head || walk_folder_has(folder, "worktrees"))))
		folder->flags |= IS_GIT_FOLDER;
}

bool survey_is_executed(const struct survey *survey, const struct walk_entry *entry)
{
	if (entry->flags & IN_UNPROTECTED)
		return false;
	if (entry->folder->flags & IS_GIT_FOLDER && is_git_control(entry->name))
		return true;
	if (entry->type != DT_DIR && entry->name[0] == '.' && strcasecmp(entry->name, ".git") == 0)
		return true;
	if (entry->type == DT_LNK &&
	    patterns_lead_through(&survey->rules->policy->workspace.protect,
				  survey->place.relative.path))
		return true;
	return decide_executed(survey->rules, &survey->place, entry->flags & IN_PACKAGES) != NULL;
}

void survey_free(struct survey *survey)
{
	buf_free(&survey->host_path);
}
