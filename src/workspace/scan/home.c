/*
 * Tools find their credentials and programs by name, from the home folder. Links and variables can
 * put those anywhere, so that a grant shows them under other names.
 */
#include "base/path.h"
#include "base/text.h"
#include "policy/path_names.h"
#include "policy/pattern_spelling.h"
#include "workspace/scan/scan.h"

enum {
	MOST_LISTED = 10000, /* of each folder */
	DEEPEST = 5
};

/* Each of these takes the place of a name in the home. */
static const struct {
	const char *variable, *name;
} relocations[] = {
	{ "XDG_CONFIG_HOME", ".config" },
	{ "XDG_DATA_HOME", ".local/share" },
	{ "CARGO_HOME", ".cargo" },
	{ "RUSTUP_HOME", ".rustup" },
	{ "GRADLE_USER_HOME", ".gradle" },
	{ "COMPOSER_HOME", ".composer" },
	{ "CODEX_HOME", ".codex" },
	{ "CLAUDE_CONFIG_DIR", ".claude" },
	{ "GH_CONFIG_DIR", ".config/gh" },
	{ "HF_HOME", ".cache/huggingface" },
	{ "AWS_SHARED_CREDENTIALS_FILE", "credentials.json" },
	{ "GOOGLE_APPLICATION_CREDENTIALS", "credentials.json" },
	{ "NPM_CONFIG_USERCONFIG", ".npmrc" },
	{ "NETRC", ".netrc" },
	{ "PGPASSFILE", ".pgpass" },
};

/* A way to a file or folder. */
struct way {
	const char *path, *name;
	unsigned char type;                  /* DT_UNKNOWN if it may lead anywhere */
	const struct pattern *secret_folder; /* that it lies in */
	int depth;
};

static bool touches_grant(const struct path_rules *rules, const char *real)
{
	return vec_any(root, &rules->roots,
		       path_within(root->path, real) || path_within(real, root->path));
}

static bool holds_home(const struct scan *scan, const char *real)
{
	return vec_any(home, &scan->plan->forbidden.homes,
		       path_within(real, path_real_so_far(scan->arena, *home)));
}

static void add_alias(struct scan *scan, const struct way *way)
{
	struct path_rules *rules = &scan->plan->sweep.rules;
	const char *real = path_real(scan->arena, way->path);
	if (real && !text_ends(real, arena_printf(scan->arena, "/%s", way->name)) &&
	    touches_grant(rules, real) && !holds_home(scan, real))
		vec_push(scan->arena, &rules->aliases,
			 (struct alias){ real, way->name, way->secret_folder });
}

static void note_hard_links(struct scan *scan, const struct way *way)
{
	const struct path_rules *rules = &scan->plan->sweep.rules;
	struct stat st;
	if (stat(way->path, &st) < 0 || !S_ISREG(st.st_mode) || st.st_nlink < 2)
		return;
	/* In a grant, the walk decides. */
	const char *real = path_real(scan->arena, way->path);
	if (real && !root_holding(rules, real, false))
		vec_push(scan->arena, &scan->hard_links,
			 (struct hard_link){ real, file_id_of(&st), st.st_nlink, .hidden = true });
}

static void follow(struct scan *scan, const struct way *way);

static void follow_each_in(struct scan *scan, const struct way *folder)
{
	DIR *listing = folder->depth < DEEPEST ? opendir(folder->path) : NULL;
	if (!listing)
		return;
	const struct dirent *entry;
	for (int count = 0; count < MOST_LISTED && (entry = readdir(listing)); count++)
		if (!text_equal(entry->d_name, ".") && !text_equal(entry->d_name, ".."))
			follow(scan,
			       &(struct way){ path_join(scan->arena, folder->path, entry->d_name),
					      path_join(scan->arena, folder->name, entry->d_name),
					      entry->d_type, folder->secret_folder,
					      folder->depth + 1 });
	closedir(listing);
}

/* The name is checked first, so that a link to a disk that does not answer is left alone. */
static void follow(struct scan *scan, const struct way *way)
{
	const struct path_rules bare = { .builtin = scan->plan->sweep.rules.builtin };
	struct subject as_file = subject_of(way->name, false),
		       as_folder = subject_of(way->name, true);
	struct secrecy file =
		way->type == DT_DIR ? (struct secrecy){ 0 } : builtin_secrecy(&bare, &as_file);
	struct way inner = *way;
	bool may_be_folder = way->type != DT_REG && !way->secret_folder;
	inner.secret_folder = may_be_folder ? builtin_secrecy(&bare, &as_folder).pattern : NULL;
	bool leads_on = may_be_folder && (inner.secret_folder || leads_to_secret(&bare, way->name));
	if (way->type != DT_REG && way->type != DT_DIR &&
	    (leads_on || file.pattern || file.suspect || way->secret_folder))
		add_alias(scan, way);
	if (file.pattern || (way->secret_folder && way->type != DT_DIR))
		note_hard_links(scan, way);
	if (leads_on)
		follow_each_in(scan, &inner);
}

void find_home_aliases(struct scan *scan)
{
	const struct policy *policy = scan->plan->policy;
	vec_each(home, &scan->plan->forbidden.homes)
		follow_each_in(scan, &(struct way){ *home, "" });
	array_each(moved, relocations)
		if (path_from_env(moved->variable))
			follow(scan, &(struct way){ path_from_env(moved->variable), moved->name });
	char *rest = getenv("KUBECONFIG") ? arena_strdup(scan->arena, getenv("KUBECONFIG")) : NULL;
	for (const char *path; (path = strsep(&rest, ":"));)
		if (path[0] == '/')
			follow(scan, &(struct way){ path, "kubeconfig" });
	if (policy->workspace.path)
		follow(scan, &(struct way){ policy->workspace.path, policy->workspace.path + 1 });
	vec_each(mount, &policy->mounts)
		follow(scan, &(struct way){ mount->path, mount->path + 1 });
}

static bool is_name_unprotected(const struct scan *scan, const char *name, bool is_folder)
{
	struct place place = { .relative = subject_of(name, is_folder) };
	return is_unprotected(&scan->plan->sweep.rules, &place);
}

static void add_host_program(struct scan *scan, const char *path, const char *name)
{
	if (!is_name_unprotected(scan, name, true))
		vec_push(scan->arena, &scan->host_programs, (struct host_program){ path, name });
}

/* Most names are far from any grant, and one call shows that no link leads them closer. */
static bool may_reach_grant(const struct scan *scan, int home, const char *path, const char *name)
{
	auto_close int fd = open_beneath(home, name, O_PATH);
	return (fd < 0 && errno != ENOENT) || touches_grant(&scan->plan->sweep.rules, path);
}

/* No grant holds a home itself, so a name whose first step is missing is out of reach. */
static void add_programs_of_home(struct scan *scan, const char *home)
{
	DIR *listing = opendir(home);
	if (!listing)
		return;
	const char *real = path_real_so_far(scan->arena, home);
	for (const struct dirent *entry; (entry = readdir(listing));)
		for (const char *const *name = executed_in_home; *name; name++) {
			const char *path = path_within(entry->d_name, *name)
						   ? path_join(scan->arena, real, *name)
						   : NULL;
			if (path && may_reach_grant(scan, dirfd(listing), path, *name))
				add_host_program(scan, path, *name);
		}
	closedir(listing);
}

/* The workspace's own, such as .venv/bin, are what the work is there to change. */
static void add_programs_of_path(struct scan *scan)
{
	const struct path_rules *rules = &scan->plan->sweep.rules;
	char *rest = getenv("PATH") ? arena_strdup(scan->arena, getenv("PATH")) : NULL;
	for (const char *folder; rules->policy->mounts.len && (folder = strsep(&rest, ":"));) {
		const char *real = folder[0] == '/' ? path_real_so_far(scan->arena, folder) : NULL;
		const struct granted_root *root = real ? root_holding(rules, real, true) : NULL;
		if (root && !root->is_workspace)
			add_host_program(scan, real, path_name(real));
	}
}

void find_host_programs(struct scan *scan)
{
	vec_each(home, &scan->plan->forbidden.homes)
		add_programs_of_home(scan, *home);
	array_each(moved, relocations) {
		const char *path = path_from_env(moved->variable), *below;
		for (const char *const *name = executed_in_home; path && *name; name++)
			if ((below = path_within(moved->name, *name)))
				add_host_program(scan, path_join(scan->arena, path, below), *name);
	}
	add_programs_of_path(scan);
}

/* Agents keep working trees in their folders, as in .claude/worktrees/NAME. */
static bool exposes(const char *executed, const struct granted_root *root)
{
	const char *below = executed ? path_within(executed, root->path) : NULL;
	return below && !text_starts(below, "worktrees/");
}

static int fail_executed(struct scan *scan, const struct granted_root *root, const char *path,
			 const char *name, struct error *err)
{
	return fail(err,
		    "the host may execute %s, and this would make it writable; %s, or make an "
		    "exception for that name in every grant with %s",
		    path,
		    root->is_workspace ? "work in another folder (-w DIR)" : "mount it read-only",
		    pattern_flag(scan->arena, "unprotect", &scan->plan->policy->workspace.unprotect,
				 &name, 1));
}

int check_not_executed(struct scan *scan, const struct granted_root *root, bool is_folder,
		       struct error *err)
{
	const struct path_rules *rules = &scan->plan->sweep.rules;
	if (!root->write || (root->is_workspace && rules->policy->workspace.is_ours))
		return 0;
	vec_each(program, &scan->host_programs)
		if (exposes(path_real(scan->arena, program->path), root))
			return fail_executed(scan, root, program->path, program->name, err);
	/* Within the workspace, its walk decides. */
	if (!root->is_workspace && rules->roots.at[0].is_workspace &&
	    path_within(rules->roots.at[0].path, root->path))
		return 0;
	for (const char *step = root->path; strlen(step) > 1;
	     step = path_parent(scan->arena, step)) {
		struct subject subject = subject_of(step + 1, is_folder || step != root->path);
		bool controls_git = is_git_control(subject.name) &&
				    text_ends(path_parent(scan->arena, step), ".git");
		if ((controls_git || patterns_match(&rules->builtin->executed, &subject)) &&
		    exposes(step, root) &&
		    !is_name_unprotected(scan, subject.name, subject.is_folder))
			return fail_executed(scan, root, step, subject.name, err);
	}
	return 0;
}
