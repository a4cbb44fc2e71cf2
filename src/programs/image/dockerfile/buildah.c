/* The sandbox in which buildah runs. */
#include <poll.h>
#include <sys/socket.h>

#include "base/path.h"
#include "base/text.h"
#include "client/call.h"
#include "policy/decide.h"
#include "programs/image/dockerfile/dockerfile.h"
#include "wire/instruction.h"

#define PROGRAM "/usr/bin/buildah"
#define WORK "work"
enum {
	KEPT_WORDS = 8192,
	/* buildah keeps what it is given as a tar, in its container, as a layer, and to hand on. */
	COPIES = 4
};

static int fill_work(struct building *building, struct error *err)
{
	/* cordon has checked each base itself. */
	static const char trust[] = "{\"default\":[{\"type\":\"insecureAcceptAnything\"}]}";
	/* So a Dockerfile can bring in no image by itself, as from an archive. */
	static const char distrust[] =
		"{\"default\":[{\"type\":\"reject\"}],\"transports\":{\"containers-storage\":"
		"{\"\":[{\"type\":\"insecureAcceptAnything\"}]}}}";
	if (identity_remove_tree(building->cache.own, WORK, err) < 0)
		return -1;
	int work = building->work = cache_own_folder(building, building->cache.own, WORK);
	auto_close int temporary = cache_own_folder(building, work, "tmp");
	struct sockaddr_un address = { AF_UNIX };
	snprintf(address.sun_path, sizeof address.sun_path, "%s/" INSTRUCTION_SOCKET,
		 fd_path(work).text);
	building->listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	if (temporary < 0 || buildah_give(work, "policy.json", slice_of_text(trust)) < 0 ||
	    buildah_give(work, "distrust.json", slice_of_text(distrust)) < 0 ||
	    buildah_give(work, "empty.conf", slice_of_text("")) < 0 ||
	    bind(building->listener, (struct sockaddr *)&address, sizeof address) < 0 ||
	    fchmodat(work, INSTRUCTION_SOCKET, 0666, 0) < 0 || listen(building->listener, 1) < 0)
		return fail_errno(err, "cannot write in %s", building->cache.path);
	return 0;
}

int buildah_give(int dir, const char *name, struct slice bytes)
{
	auto_close int file = openat(dir, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
	return file < 0 || fchmod(file, 0644) < 0 ? -1 : write_all(file, bytes.ptr, bytes.len);
}

/* It runs no code of the build's, and must mount, so it is on the host's kernel. */
static int make_policy(const struct building *building, const char *context, struct policy *policy,
		       struct error *err)
{
	*policy = building->launching.policy;
	policy->runtime_traits = &runtime_at(0)->traits;
	policy->runtime = policy->runtime_traits->name;
	policy->tier = TIER_CONTAINER;
	policy->trust = TRUST_REVIEWED;
	policy->image.writable = false;
	policy->image.kernel = policy->user = NULL;
	policy->env = (variable_list){ 0 };
	policy->commands =
		(struct command_policy){ VERDICT_ALLOW, .timeout = policy->limits.timeout };
	policy->workspace.at = BUILD_CONTEXT;
	return policy_move_workspace(building->arena, policy, context, err);
}

int buildah_start(struct building *building, const struct recipe *recipe, struct error *err)
{
	const char *context = recipe->context;
	struct arena *arena = building->arena;
	struct run_spec spec = building->launching.request;
	struct policy policy;
	struct program init;
	struct stat st;
	if (access(PROGRAM, X_OK) < 0)
		return fail(err, "a Dockerfile is read by buildah, and there is no " PROGRAM
				 "; install that package");
	if (stat(context, &st) < 0 || (!S_ISDIR(st.st_mode) && (errno = ENOTDIR)))
		return fail_errno(err, "cannot use %s as the context", context);
	building->identity = identity_choose(&st);
	if (identity_add_subordinates(&building->identity, err) < 0)
		return fail_within(err, "buildah keeps files of several users");
	identity_make_lasting(&building->identity);
	if (make_policy(building, context, &policy, err) < 0 ||
	    cache_open(building, recipe, err) < 0 || fill_work(building, err) < 0 ||
	    program_open(arena, "cordon-init", &init, err) < 0)
		return -1;
	auto_close int program = init.fd;
	struct setup setup = { .identity = building->identity,
			       .cache_growth = COPIES * policy.limits.disk.value };
	struct share cache = { building->cache.own_path, BUILD_FOLDER, .write = true,
			       .is_ours = true };
	struct share bases = { path_join(arena, building->cache.path, CACHE_BASES), BUILD_BASES,
			       .write = true, .is_ours = true };
	struct share runtime = { init.path, BUILD_WORK "/runtime" };
	if (fstat(building->cache.own, &cache.st) < 0 ||
	    fstat(building->cache.bases, &bases.st) < 0 || fstat(program, &runtime.st) < 0)
		return fail_errno(err, "cannot examine %s", building->cache.path);
	vec_push(arena, &setup.builders_shares, cache);
	vec_push(arena, &setup.builders_shares, bases);
	vec_push(arena, &setup.builders_shares, runtime);
	spec.policy = &policy;
	spec.setup = &setup;
	return start_sandbox(arena, building->draft.store, spec, &building->buildah, err);
}

static struct order order_for(const struct building *building, string_list words)
{
	struct arena *arena = building->arena;
	static const char *const first[] = { PROGRAM, "--storage-driver=overlay",
					     "--registries-conf=" BUILD_WORK "/empty.conf",
					     "--default-mounts-file=" BUILD_WORK "/empty.conf" };
	/* The first two tell it that it is in the user namespace that it would make. */
	static const char *const variables[] = { "_CONTAINERS_USERNS_CONFIGURED=done",
						 "_CONTAINERS_ROOTLESS_UID=1000",
						 "CONTAINERS_CONF=" BUILD_WORK "/empty.conf",
						 "XDG_RUNTIME_DIR=" BUILD_WORK "/tmp",
						 "TMPDIR=" BUILD_WORK "/tmp" };
	string_list argv = { 0 };
	array_each(word, first)
		vec_push(arena, &argv, *word);
	list_printf(arena, &argv, "--root=%s", building->is_giving ? BUILD_BASES : BUILD_STORAGE);
	list_printf(arena, &argv, "--runroot=" BUILD_WORK "/%s",
		    building->is_giving ? "giving" : "run");
	if (!building->is_giving)
		vec_push(arena, &argv, "--storage-opt=overlay.imagestore=" BUILD_BASES);
	vec_extend(arena, &argv, &words);
	struct order order = order_of(arena, OPERATION_COMMAND, argv.at, argv.len);
	array_each(variable, variables)
		vec_push(arena, &order.env, *variable);
	return order;
}

/* A step is told once, though buildah passes it again after each base that it missed. */
static void take_line(struct building *building, const char *line)
{
	const char *text = redact_text(building->arena, &building->launching.redactor,
				       arena_printf(building->arena, "%.1000s", line));
	if (text_starts(line, "STEP ") || (line[0] == '[' && strstr(line, "] STEP "))) {
		building->is_step_new = !list_has(&building->steps, text);
		if (building->is_step_new) {
			vec_push(building->arena, &building->steps, text);
			say("%s", text);
		}
	} else if (text_starts(line, "--> Using cache") && building->is_step_new) {
		say("that layer is cached");
	}
	/* A build's last line is its image's id. */
	digest_parse(arena_printf(building->arena, DIGEST_PREFIX "%s",
				  text_only(line, DIGITS "abcdef") ? line : ""),
		     &building->id);
}

static void take_lines(struct building *building, struct buf *pending)
{
	for (char *end; (end = memchr(buf_text(pending), '\n', pending->len));) {
		*end = '\0';
		take_line(building, buf_text(pending));
		buf_drop_front(pending, (size_t)(end + 1 - buf_text(pending)));
	}
}

/* What buildah has printed comes first, since it tells of the RUN. */
static void await_work(struct building *building, const struct call *request)
{
	struct pollfd events[] = { { request->channel.fd, channel_events(&request->channel) },
				   { building->listener, POLLIN } };
	if (poll(events, ARRAY_LEN(events), -1) > 0 && !events[0].revents)
		instruction_serve(building, accept4(building->listener, NULL, NULL, SOCK_CLOEXEC));
}

int buildah_call(struct building *building, string_list words, struct error *err)
{
	AUTO(call_close) struct call request = NO_CALL;
	auto_buf struct buf output = { 0 };
	auto_buf struct buf errors = { 0 };
	struct order order = order_for(building, words);
	const struct run *run = &building->buildah.run;
	struct slice bytes;
	if (call_open(&request, run, &order, err) < 0)
		return explain_failed_call(building->arena, run, err);
	for (enum call_event event; (event = call_next(&request, &bytes, err)) != CALL_DONE;) {
		if (event == CALL_FAILED)
			return explain_failed_call(building->arena, run, err);
		if (event == CALL_IDLE)
			await_work(building, &request);
		if (event == CALL_STDOUT || event == CALL_STDERR)
			buf_add(event == CALL_STDOUT ? &output : &errors, bytes.ptr, bytes.len);
		take_lines(building, &output);
		if (errors.len > KEPT_WORDS)
			buf_drop_front(&errors, errors.len - KEPT_WORDS);
	}
	if (*json_get_text(request.reply, "reason")) {
		error_format(err, 0, "%s", json_get_text(request.reply, "reason"));
		return request.status;
	}
	say_notices(request.reply);
	while (errors.len && errors.data[errors.len - 1] == '\n')
		buf_truncate(&errors, errors.len - 1);
	const char *last = strstr(buf_text(&errors), "Error: ");
	/* After an unknown instruction, it prints its own state. */
	const char *state = last ? strstr(last, " &imagebuilder.Step{") : NULL;
	if (state)
		buf_truncate(&errors, (size_t)(state - errors.data));
	const char *text = redact_text(building->arena, &building->launching.redactor,
				       last ? last + strlen("Error: ") : buf_text(&errors));
	error_format(err, 0, "%s", text + (strlen(text) > 1500 ? strlen(text) - 1500 : 0));
	return request.status;
}

int buildah_do_words(struct building *building, const char *const *words, struct error *err)
{
	string_list list = { 0 };
	for (const char *const *word = words; *word; word++)
		vec_push(building->arena, &list, *word);
	return buildah_call(building, list, err) ? fail_within(err, "buildah %s", words[0]) : 0;
}

void buildah_end(struct building *building)
{
	struct error err;
	started_close(&building->buildah);
	close_fd(&building->listener);
	if (building->work >= 0 && identity_remove_tree(building->cache.own, WORK, &err) < 0)
		say("%s", err.text);
	close_fd(&building->work);
	cache_close(&building->cache);
}
