/* A digest of what a launch reads on the host, which shows whether a later one would be the same.
 */
#include <signal.h>
#include <sodium.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/digest.h"
#include "base/text.h"
#include "base/walk.h"
#include "rootfs/admit.h"
#include "sandbox/sandbox.h"
#include "wire/parser.h"
#include "workspace/environment.h"

enum {
	SETTLING_MS = 25
};

struct survey {
	crypto_generichash_state hash;
	struct stat ignored;
	bool is_racy;
};

static void add_bytes(struct survey *survey, const void *bytes, size_t len)
{
	crypto_generichash_update(&survey->hash, bytes, len);
}

static void add_text(struct survey *survey, const char *text)
{
	add_bytes(survey, text ? text : "", text ? strlen(text) + 1 : 1);
}

static void add_identity(struct survey *survey, const struct stat *st)
{
	uint64_t identity[] = { st->st_dev, st->st_ino, st->st_mode };
	add_bytes(survey, identity, sizeof identity);
}

/* A folder's time of change covers the names in it. */
static void add_version(struct survey *survey, int dir, const char *path, int flags)
{
	struct stat st;
	if (!path || fstatat(dir, path, &st, flags) < 0) {
		add_text(survey, NULL);
		return;
	}
	add_identity(survey, &st);
	if (st.st_dev == survey->ignored.st_dev && st.st_ino == survey->ignored.st_ino)
		return;
	struct stamp stamp = stamp_of(&st);
	add_bytes(survey, &stamp, sizeof stamp);
	survey->is_racy |= stamp_is_racy(stamp);
}

static int add_entry(void *survey, struct walk_entry *entry, struct error *err)
{
	add_version(survey, entry->folder->fd, entry->name, AT_SYMLINK_NOFOLLOW);
	return WALK_ON;
}

/* No launch can list it either, and opening it would change its time. */
static int pass_over(void *survey, struct walk_entry *entry, struct error *err)
{
	return WALK_SKIP;
}

/* A mount shows the host's edits by itself, but a new secret in it would have no guard. */
static int add_grant(struct survey *survey, const struct share *share, struct error *err)
{
	struct walker walker = {
		.user = survey, .restless = true, .visit = add_entry, .unreadable = pass_over
	};
	add_version(survey, AT_FDCWD, share->source, 0);
	if (!S_ISDIR(share->st.st_mode))
		return 0;
	auto_close int top = open(share->source, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	return top < 0 ? -1 : walk_tree(top, &walker, err);
}

static void add_view(struct survey *survey, const struct view *view)
{
	vec_each(share, &view->shares) {
		add_text(survey, share->source);
		add_text(survey, share->at);
		add_identity(survey, &share->st);
		vec_each(guard, &share->guards) {
			add_text(survey, guard->path);
			add_bytes(survey, &guard->kind, sizeof guard->kind);
		}
	}
	vec_each(file, &view->files) {
		add_text(survey, file->path);
		add_text(survey, file->content);
	}
}

/* The home, the PATH and git's settings have a say in these, and lie outside the grants. */
static void add_findings(struct survey *survey, const struct plan *plan)
{
	const struct sweep_plan *sweep = &plan->sweep;
	const string_list *lists[] = { &sweep->awaited, &sweep->tree_programs, &plan->git_includes,
				       &plan->tracked_secrets };
	vec_each(alias, &sweep->rules.aliases) {
		add_text(survey, alias->real);
		add_text(survey, alias->name);
	}
	vec_each(file, &sweep->guarded)
		add_text(survey, file->path);
	array_each(list, lists) {
		add_text(survey, NULL);
		vec_each(path, *list)
			add_text(survey, *path);
	}
}

static void add_single_files(struct arena *arena, struct survey *survey,
			     const struct policy *policy)
{
	const struct runtime *runtime = runtime_of(policy);
	string_list files = { 0 };
	/* A mount keeps the old version of a file there that was replaced. */
	vec_push(arena, &files, "/etc");
	vec_push(arena, &files, policy->network.ca_file);
	vec_push(arena, &files, runtime->program ? runtime_find_program(arena, runtime) : NULL);
	vec_extend(arena, &files, &policy->credential_files);
	programs_add_places(arena, &files);
	vec_each(file, &files)
		add_version(survey, AT_FDCWD, *file, 0);
}

/* It repeats the launch's own checks, so that a refusal by any of them counts as a change. */
static int add_all(struct survey *survey, const struct store *store, const struct policy *policy)
{
	auto_arena struct arena arena = { 0 };
	auto_buf struct buf facts_text = { 0 };
	json_auto_t *facts = NULL;
	AUTO(image_close) struct image image = NO_IMAGE;
	struct plan plan = { .policy = policy,
			     .state_path = store->path,
			     .image = policy->image.digest ? &image : NULL };
	struct view view = { 0 };
	struct error err;
	if (image_admit(&arena, store, policy, &image, &facts, &err) < 0 ||
	    plan_make(&arena, &plan, &err) < 0)
		return -1;
	sweep_plan_close(&plan.sweep);
	/* Only the launch may write to git's index. */
	plan.index_updates.len = 0;
	add_findings(survey, &plan);
	if (facts)
		json_add_line(&facts_text, facts);
	add_text(survey, facts_text.data);
	toolchains_find(&arena, &plan);
	if (environment_fill_view(&arena, &plan, store, &view, &err) < 0)
		return -1;
	add_view(survey, &view);
	add_single_files(&arena, survey, policy);
	vec_each(share, &plan.shares)
		if (!(share == plan.shares.at && policy->workspace.is_ours) &&
		    add_grant(survey, share, &err) < 0)
			return -1;
	return 0;
}

static struct sources survey_here(const struct store *store, const struct run_spec *spec)
{
	struct survey survey = { 0 };
	struct sources sources = { 0 };
	if (spec->warmth->ignored)
		(void)stat(spec->warmth->ignored, &survey.ignored);
	crypto_generichash_init(&survey.hash, NULL, 0, sizeof sources.digest);
	sources.is_known = add_all(&survey, store, spec->policy) == 0;
	sources.is_racy = survey.is_racy;
	crypto_generichash_final(&survey.hash, sources.digest, sizeof sources.digest);
	return sources;
}

/* In a child, since reading a policy again would bring its secrets back into the supervisor. */
static struct sources survey_apart(const struct store *store, const struct run_spec *spec,
				   bool asks_owner)
{
	struct sources sources = { 0 };
	int ends[2];
	if (pipe2(ends, O_CLOEXEC) < 0)
		return sources;
	auto_close int answer = ends[0];
	pid_t child = fork();
	if (child == 0) {
		if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && redirect_to_null(STDERR_FILENO) >= 0 &&
		    (!asks_owner || spec->warmth->is_current(spec->warmth->user)))
			sources = survey_here(store, spec);
		parser_stop_all();
		_exit(write_all(ends[1], &sources, sizeof sources) < 0);
	}
	close(ends[1]);
	if (child < 0)
		return sources;
	while (waitpid(child, NULL, 0) < 0 && errno == EINTR)
		continue;
	return read(answer, &sources, sizeof sources) == sizeof sources ? sources
									: (struct sources){ 0 };
}

struct sources sources_before_launch(const struct store *store, const struct run_spec *spec)
{
	struct sources sources = survey_apart(store, spec, false);
	if (!sources.is_racy)
		return sources;
	poll(NULL, 0, SETTLING_MS);
	return survey_apart(store, spec, false);
}

bool sources_are_unchanged(const struct store *store, const struct run_spec *spec,
			   const struct sources *before)
{
	if (!before->is_known || before->is_racy)
		return false;
	struct sources now = survey_apart(store, spec, true);
	return now.is_known && memcmp(now.digest, before->digest, sizeof now.digest) == 0;
}

struct short_text policy_digest(const struct policy *policy)
{
	auto_buf struct buf text = { 0 };
	json_auto_t *shown = policy_to_json(policy);
	json_add_line(&text, shown);
	buf_add_text(&text, policy->file_sha256);
	/* The policy names these with their links. */
	vec_each(file, &policy->credential_files)
		buf_printf(&text, "\n%s", *file);
	struct short_text digest = short_digest(text.data);
	sodium_memzero(text.data, text.len);
	return digest;
}
