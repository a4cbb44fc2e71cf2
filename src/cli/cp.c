#include <pthread.h>
#include <signal.h>

#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "cli/cli.h"
#include "cli/cp_hold.h"
#include "client/converse.h"
#include "policy/decide.h"
#include "wire/bundle.h"
#include "workspace/apply/folder_lock.h"
#include "workspace/scan/trail.h"

/* The host's side of a copy, which runs beside the conversation. */
struct porter {
	const char *path, *name;
	string_list links; /* on the way to path */
	bool packs;
	int pipe;
	int status;
	struct error err;
};

static void *carry(void *argument)
{
	struct porter *porter = argument;
	sigset_t all;
	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, NULL);
	porter->status = porter->packs ? bundle_pack(porter->path, porter->pipe, &porter->err)
				       : bundle_unpack(porter->pipe, porter->path, porter->name,
						       false, &porter->err);
	close_fd(&porter->pipe);
	return NULL;
}

/* As with scp, a colon after a slash belongs to the file's name, unless no such folder is here. */
static const char *inside_part(const char *word)
{
	size_t len = strcspn(word, ":/");
	auto_free char *first = must_have(strndup(word, len));
	if (word[len] == '/' && is_plain_name(first) && access(first, F_OK) < 0)
		len += 1 + strcspn(word + len + 1, ":/");
	return len && word[len] == ':' ? word + len + 1 : NULL;
}

static bool is_granted_within(struct arena *arena, const json_t *grant, const char *path)
{
	const char *root = json_get_text(grant, "path");
	return *root && path_within(path_real_so_far(arena, root), path);
}

static bool sandbox_can_change(struct arena *arena, const json_t *start, const char *path)
{
	const json_t *workspace = json_object_get(start, "workspace");
	json_each(mount, json_object_get(start, "mounts"))
		if (json_get_bool(mount, "write") && is_granted_within(arena, mount, path))
			return true;
	return text_equal(json_get_text(workspace, "mode"), "direct") &&
	       is_granted_within(arena, workspace, path);
}

/* The real path. From there on no link is followed, so one that is swapped in later fails. */
static int find_on_host(struct arena *arena, const struct run *run, const char *named,
			struct porter *porter, struct error *err)
{
	json_auto_t *start = audit_first_event(run);
	const char *current = named[0] == '/' ? "" : path_current(arena);
	struct trail trail;
	if (!start || !current)
		return fail(err, "cannot read the run's log, or find the current folder");
	trail_follow(arena, path_join(arena, current, named), &trail);
	vec_each(link, &trail.links)
		if (sandbox_can_change(arena, start, *link))
			return fail(err,
				    "%s is a link that the sandbox can change; name the real place",
				    *link);
	if (!trail.end || (porter->packs && !trail.exists))
		return fail(err, "there is no file or folder %s", named);
	porter->path = trail.end;
	porter->links = trail.links;
	return 0;
}

static int copy_bundle(struct call *request, const struct run *run, struct order *order,
		       struct porter *porter, struct error *err)
{
	int ends[2];
	pthread_t thread;
	if (pipe2(ends, O_CLOEXEC) < 0)
		return fail_errno(err, "cannot make a pipe");
	auto_close int own = ends[!porter->packs];
	porter->pipe = ends[porter->packs];
	(void)signal(SIGPIPE, SIG_IGN);
	if ((errno = pthread_create(&thread, NULL, carry, porter)))
		return fail_errno(err, "cannot start a thread");
	int status = converse(request, run, order, porter->packs ? own : -1,
			      porter->packs ? STDOUT_FILENO : own, err);
	close_fd(&own);
	pthread_join(thread, NULL);
	/* When one side fails the other is cut off, and only the first has the true cause. */
	bool is_cause = porter->packs ? porter->err.code != EPIPE
			: status < 0  ? err->code == EPIPE
				      : request->status == 0;
	if (porter->status < 0 && is_cause) {
		*err = porter->err;
		return -1;
	}
	return status;
}

/* The second leg of a copy out, from the run's folder to the target. */
static int deliver(const char *from, const char *to, struct error *err)
{
	struct porter porter = { .path = from, .packs = true };
	int ends[2];
	pthread_t thread;
	if (pipe2(ends, O_CLOEXEC) < 0)
		return fail_errno(err, "cannot make a pipe");
	auto_close int in = ends[0];
	porter.pipe = ends[1];
	if ((errno = pthread_create(&thread, NULL, carry, &porter)))
		return fail_errno(err, "cannot start a thread");
	int status = bundle_unpack(in, to, ".", false, err);
	close_fd(&in);
	pthread_join(thread, NULL);
	if (porter.status == 0 || porter.err.code == EPIPE)
		return status;
	*err = porter.err;
	return -1;
}

static int hold_back_and_deliver(struct arena *arena, const struct run *run,
				 const struct outgoing_copy *copy, const char *arrived,
				 struct error *err)
{
	AUTO(folder_lock_release) struct folder_lock lock = { 0 };
	struct stat st;
	if (lstat(arrived, &st) < 0)
		return 0;
	if (folder_lock_take(&lock, copy->root, err) < 0 ||
	    copy_hold_back(arena, run, copy, err) < 0)
		return -1;
	return lstat(arrived, &st) < 0 ? fail(err, "nothing was copied")
				       : deliver(arrived, copy->target, err);
}

/* Some files are dangerous only together, so the copy is checked whole before any of it lands. */
static int copy_out(const struct invocation *call, struct call *request, const struct run *run,
		    struct order *order, const struct porter *porter, struct error *err)
{
	AUTO(store_close) struct store store = { .fd = -1 };
	struct arena *arena = call->arena;
	struct error ignored;
	struct stat st;
	if (store_open(arena, &store, err) < 0)
		return -1;
	auto_close int live = open_regular(store.fd, path_join(arena, "live", run->id), 0);
	if (live < 0 && errno == ENOENT)
		return fail(
			err,
			"run %s has ended; `cordon export %s --to DIR` copies its staged changes",
			run->id, run->id);
	json_auto_t *notes = live_read(&(struct run){ .live = live });
	auto_close int copies = make_dirs_beneath(run->dir, OUTGOING_FOLDER, 0700);
	char *own =
		arena_printf(arena, "%s/runs/%s/" OUTGOING_FOLDER "/XXXXXX", store.path, run->id);
	if (!notes || copies < 0 || !mkdtemp(own))
		return fail_errno(err, "cannot prepare the copy in the folder of run %s", run->id);
	bool goes_within = bundle_path_is_plain(porter->name) && lstat(porter->path, &st) == 0 &&
			   S_ISDIR(st.st_mode);
	struct outgoing_copy copy = {
		.target = goes_within ? path_join(arena, porter->path, porter->name) : porter->path,
		.tree = path_join(arena, own, "tree"),
		.links = porter->links,
		.notes = notes,
		.held_too = call->values[OPTION_HELD]
	};
	copy.root = copy_root_of(arena, run, copy.target);
	struct porter first_leg = { .path = path_join(arena, copy.tree,
						      path_within(copy.root, copy.target)),
				    .name = "." };
	int status = copy_bundle(request, run, order, &first_leg, err);
	if (status == 0)
		status = hold_back_and_deliver(arena, run, &copy, first_leg.path, err);
	tree_remove(copies, path_name(own), &ignored);
	return status;
}

/* The name that a copy takes within a folder. "folder/." stands for what the folder holds. */
static const char *name_of(struct arena *arena, const char *source)
{
	size_t len = strlen(source);
	while (len && source[len - 1] == '/')
		len--;
	const char *name = path_name(arena_strndup(arena, source, len));
	return bundle_path_is_plain(name) ? name : ".";
}

static int copy(const struct invocation *call, struct call *request, const struct run *run,
		const char *source, const char *target, bool goes_in, struct error *err)
{
	struct arena *arena = call->arena;
	struct porter porter = { .name = name_of(arena, source), .packs = goes_in };
	if (!goes_in && source[0] == '~' && text_equal(porter.name, "~"))
		porter.name = path_name(SANDBOX_HOME);
	bool is_stream = text_equal(goes_in ? source : target, "-");
	if (!is_stream && text_ends(target, "/")) {
		target = path_join(arena, target, porter.name);
		porter.name = ".";
	}
	if (is_stream && goes_in && text_ends(target, "/"))
		return fail(err, "stdin has no name, so name the file that it becomes");
	const char *words[] = { goes_in ? target : source, porter.name };
	if (is_stream) {
		struct order order =
			order_of(arena, goes_in ? OPERATION_WRITE : OPERATION_READ, words, 1);
		order.user = call->values[OPTION_COMMAND_USER];
		return converse(request, run, &order, goes_in ? STDIN_FILENO : -1, STDOUT_FILENO,
				err);
	}
	struct order order =
		order_of(arena, goes_in ? OPERATION_UNPACK : OPERATION_PACK, words, 1U + goes_in);
	order.user = call->values[OPTION_COMMAND_USER];
	if (find_on_host(arena, run, goes_in ? source : target, &porter, err) < 0)
		return -1;
	return goes_in ? copy_bundle(request, run, &order, &porter, err)
		       : copy_out(call, request, run, &order, &porter, err);
}

int command_cp(const struct invocation *call, struct error *err)
{
	AUTO(run_close) struct run run = NO_RUN;
	AUTO(call_close) struct call request = NO_CALL;
	const char *source = call->words.at[0], *target = call->words.at[1];
	bool goes_in = inside_part(target) != NULL;
	if (goes_in == (inside_part(source) != NULL) || !*source || !*target)
		return fail(err, "cp copies between the host and a sandbox, so one side must be "
				 "RUN:PATH; for a host file with a colon, write ./NAME");
	const char *inside = goes_in ? target : source;
	if (open_live_run(call, arena_strndup(call->arena, inside, strcspn(inside, ":")), &run,
			  err) < 0)
		return -1;
	if (copy(call, &request, &run, goes_in ? source : inside_part(source),
		 goes_in ? inside_part(target) : target, goes_in, err) < 0)
		return explain_failed_call(call->arena, &run, err);
	say_notices(request.reply);
	return request.status;
}
