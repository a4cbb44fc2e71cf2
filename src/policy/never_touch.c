/* An entry of task.never_touch with no slash counts as words, though it may well mean a file. */
#include <fcntl.h>
#include <fnmatch.h>
#include <sys/stat.h>

#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "policy/decide.h"

int check_words_name_no_file(struct arena *arena, const struct policy *policy, struct error *err)
{
	struct path_rules rules;
	struct stat st;
	string_list names = { 0 };
	path_rules_init(arena, policy, &rules);
	if (policy->workspace.path)
		list_folder(arena, AT_FDCWD, rules.roots.at[0].path, &names);
	vec_each(text, &policy->task.never_touch) {
		vec_each(name, &names) {
			const char *path = fnmatch(*text, *name, 0) == 0
						   ? path_join(arena, rules.roots.at[0].path, *name)
						   : NULL;
			if (path && stat(path, &st) == 0 &&
			    decide_path(arena, &rules, path, S_ISDIR(st.st_mode)).access >
				    ACCESS_HIDDEN)
				return fail(err,
					    "task.never_touch names %s, but the sandbox can read "
					    "%s; add it to workspace.hide, or reword the entry",
					    *text, path);
		}
	}
	return 0;
}
