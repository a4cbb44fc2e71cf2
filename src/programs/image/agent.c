/*
 * The agent works in an ordinary sandbox of its own. A script there sends each step here, and this
 * puts it to the set-up's gateway, which asks a person. So the agent cannot go round the approval,
 * nothing of it lands in the image, and no step reaches the model.
 */
#include "programs/image/agent.h"

#include <netinet/in.h>
#include <poll.h>
#include <sodium.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "agent/agent.h"
#include "base/text.h"
#include "cli/launch.h"
#include "client/call.h"
#include "programs/verify/gates.h"

#define STEP_SCRIPT "/etc/cordon-setup/step"
#define LONGEST_SPECIFICATION (64 * KIB)
#define LONGEST_STEP (64 * KIB)
#define KEPT_OUTPUT (32 * KIB)
enum {
	REQUEST_TIMEOUT_S = 10
};

#define SCRIPT \
	"exec 3<>/dev/tcp/127.0.0.1/%u || exit 125\n" \
	"printf '%%s %%s\\0' %s \"$*\" >&3\n" \
	"read -r status <&3 || exit 125\n" \
	"cat <&3\nexit \"$status\"\n"

#define TASK \
	"You are setting up a root file system, which then becomes an image. It is not the one " \
	"that " \
	"you run in. Run a shell command in it, as root, with:\n\n" \
	"    bash " STEP_SCRIPT " 'COMMAND'\n\n" \
	"Only what such steps change is kept, and nothing in /tmp or the workspace. Each starts " \
	"in a " \
	"new shell with no input, and waits for a person to approve it, so keep each short and " \
	"clear, " \
	"and give it a long timeout. The hosts that steps may reach: %s. Check the result with " \
	"further " \
	"steps, and then say what you did.\n\nThe specification:\n\n%s"

/* It keeps its model and its workspace, which it can read. The image and the grants are for runs.
 */
static int load_agents_policy(const struct invocation *call, struct launching *launching,
			      struct error *err)
{
	struct invocation own = *call;
	struct policy *policy = &launching->policy;
	own.policy.is_for_agent = true;
	own.values[OPTION_NAME] = NULL;
	if (launching_load(&own, NULL, launching, err) < 0)
		return -1;
	if (!policy->host && !policy->runtime_traits->works_on_copies) {
		policy->image = (__typeof__(policy->image)){ .fail_on = SEVERITY_UNSTATED };
		policy->user = policy->cwd = NULL;
	}
	policy->network.allow = (net_entry_list){ 0 };
	policy->network.publish = (published_port_list){ 0 };
	policy->services = (service_list){ 0 };
	policy->peers = (peer_list){ 0 };
	policy->self = (struct peer){ 0 };
	policy->task.preflight = (step_list){ 0 };
	policy->agent.judge = (struct judge_policy){ 0 };
	launching->request.disposal = DISPOSAL_DISCARD;
	return launching_find_credentials(&own, launching, err) < 0
		       ? -1
		       : gates_check_policy(call->arena, policy, GATES_FOR_AGENT, err);
}

int setup_agent_check(const struct invocation *call, const char **specification, struct error *err)
{
	AUTO(launching_close) struct launching launching = NO_LAUNCHING;
	auto_buf struct buf text = { 0 };
	const char *file = call->values[OPTION_SETUP_AGENT];
	if (call->values[OPTION_YES] || call->values[OPTION_INTERACTIVE])
		return fail(err,
			    "a person approves each step of an agent, so --agent takes neither "
			    "--yes nor --interactive");
	if (read_file(AT_FDCWD, file, LONGEST_SPECIFICATION, &text) < 0)
		return fail_errno(err, "cannot read the specification %s, which may have %s", file,
				  format_size(LONGEST_SPECIFICATION).text);
	const char *words =
		buf_text(&text) + (text_starts(buf_text(&text), "\xef\xbb\xbf") ? 3 : 0);
	if (strlen(buf_text(&text)) != text.len || !words[strspn(words, " \t\r\n")])
		return fail(err, "the specification %s is empty, or is not text in UTF-8", file);
	*specification = arena_strdup(call->arena, words);
	return load_agents_policy(call, &launching, err);
}

static int grant_steps(struct arena *arena, struct policy *policy, uint16_t port, const char *token,
		       struct error *err)
{
	struct net_entry entry = { 0 };
	const char *target = arena_printf(arena, "localhost:%u", port);
	if (net_entry_parse(arena, target, READ_AS_GRANT, &entry, err) < 0)
		return -1;
	vec_push(arena, &policy->network.allow, entry);
	vec_push(arena, &policy->agent.scope.targets, target);
	vec_push(arena, &policy->agent.scope.actions, "run any command through " STEP_SCRIPT);
	vec_push(arena, &policy->client.files,
		 (struct client_file){ STEP_SCRIPT, arena_printf(arena, SCRIPT, port, token) });
	/* Claude Code gives a command two minutes otherwise. */
	vec_push(arena, &policy->env, (struct variable){ "BASH_DEFAULT_TIMEOUT_MS", "3600000" });
	return 0;
}

static _Noreturn void become_agent(const struct invocation *call, const char *specification,
				   uint16_t port, const char *token)
{
	struct arena *arena = call->arena;
	struct launching launching = NO_LAUNCHING;
	string_list hosts = { 0 };
	struct error err;
	int status;
	/* stdout is for the digest. The gates come first, so that one dry run serves every port. */
	if (prctl(PR_SET_PDEATHSIG, SIGTERM) < 0 || dup2(STDERR_FILENO, STDOUT_FILENO) < 0 ||
	    load_agents_policy(call, &launching, &err) < 0 ||
	    gates_check_host(arena, &launching.store, &launching.request, GATES_FOR_AGENT, &err) <
		    0 ||
	    grant_steps(arena, &launching.policy, port, token, &err) < 0) {
		say("%s", err.text);
		_exit(EXIT_REFUSED);
	}
	vec_each(entry, &launching.policy.setup.allow)
		vec_push(arena, &hosts, entry->text);
	const json_t *result = agent_run_in_view(
		arena, &launching.store, launching.request,
		arena_printf(arena, TASK, text_list(arena, &hosts, "none"), specification), true,
		&status);
	if (*json_get_text(result, "id"))
		say("`cordon review %s` has the agent's own run", json_get_text(result, "id"));
	_exit(status);
}

/* NULL for anyone else on this host who finds the port. */
static const char *read_step(int client, const char *token, struct buf *request)
{
	int64_t end = steady_clock_ms() + REQUEST_TIMEOUT_S * 1000LL;
	size_t len = strlen(token);
	while (strlen(buf_text(request)) == request->len) {
		int64_t left = end - steady_clock_ms();
		ssize_t got = left > 0 && poll(&(struct pollfd){ client, POLLIN }, 1, (int)left) > 0
				      ? read(client, buf_reserve(request, 4 * KIB), 4 * KIB)
				      : -1;
		if (got <= 0 || request->len > LONGEST_STEP)
			return NULL;
		buf_commit(request, (size_t)got);
	}
	return request->len > len + 1 && sodium_memcmp(request->data, token, len) == 0
		       ? request->data + len + 1
		       : NULL;
}

/* Returns whether the step ran, or -1. An agent that hangs up withdraws it. */
static int serve_step(int client, const char *step, const struct run *setup, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	AUTO(call_close) struct call request = NO_CALL;
	AUTO(capture_free) struct capture output = { KEPT_OUTPUT };
	auto_buf struct buf answer = { 0 };
	struct order order =
		order_of(&arena, OPERATION_COMMAND, (const char *[]){ "sh", "-c", step }, 3);
	struct slice bytes;
	if (call_open(&request, setup, &order, err) < 0)
		return -1;
	for (enum call_event event; (event = call_next(&request, &bytes, err)) != CALL_DONE;) {
		struct pollfd events[] = { { request.channel.fd, channel_events(&request.channel) },
					   { client, POLLRDHUP } };
		if (event == CALL_FAILED)
			return -1;
		if (request.wants_input)
			call_send_input(&request, NULL, 0);
		if (event == CALL_STDOUT || event == CALL_STDERR)
			capture_add(&output, (const char *)bytes.ptr, bytes.len);
		if (event == CALL_IDLE && poll(events, ARRAY_LEN(events), -1) > 0 &&
		    events[1].revents)
			return fail(err,
				    "the agent gave up on a step, which may have been cut short");
	}
	buf_printf(&answer, "%d\n", request.status);
	capture_join(&output, &answer);
	json_each(notice, json_object_get(request.reply, "notices"))
		buf_printf(&answer, "cordon: %s\n", json_string_value(notice));
	if (*json_get_text(request.reply, "reason"))
		buf_printf(&answer, "cordon: %s\n", json_get_text(request.reply, "reason"));
	send(client, answer.data, answer.len, MSG_NOSIGNAL);
	return !text_equal(json_get_text(request.reply, "outcome"), "denied");
}

/* Until the agent has ended. Returns how many steps ran, or -1. */
static int serve_steps(int listener, int agent, const char *token, const struct run *setup,
		       struct error *err)
{
	int count = 0;
	for (;;) {
		struct pollfd events[] = { { listener, POLLIN }, { agent, POLLIN } };
		auto_buf struct buf request = { 0 };
		if (poll(events, ARRAY_LEN(events), -1) < 0 && errno != EINTR)
			return fail_errno(err, "cannot wait for the agent");
		if (events[1].revents)
			return count;
		auto_close int client =
			events[0].revents ? accept4(listener, NULL, NULL, SOCK_CLOEXEC) : -1;
		const char *step = client < 0 ? NULL : read_step(client, token, &request);
		int ran = step ? serve_step(client, step, setup, err) : 0;
		if (ran < 0)
			return -1;
		count += ran;
	}
}

int setup_agent_run(const struct invocation *call, const char *specification,
		    const struct run *setup, struct error *err)
{
	struct sockaddr_in address = { AF_INET, 0, { htonl(INADDR_LOOPBACK) } };
	const char *token =
		arena_printf(call->arena, "%08x%08x%08x%08x", randombytes_random(),
			     randombytes_random(), randombytes_random(), randombytes_random());
	auto_close int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
	int status;
	if (bind(listener, (struct sockaddr *)&address, sizeof address) < 0 ||
	    listen(listener, SOMAXCONN) < 0 ||
	    getsockname(listener, (struct sockaddr *)&address, &(socklen_t){ sizeof address }) < 0)
		return fail_errno(err, "cannot listen for the agent's steps");
	fflush(stdout);
	pid_t pid = fork();
	if (pid == 0) {
		close_range(STDERR_FILENO + 1, ~0U, 0);
		become_agent(call, specification, ntohs(address.sin_port), token);
	}
	auto_close int agent = pid < 0 ? -1 : pidfd_open(pid, 0);
	int steps = agent < 0 ? fail_errno(err, "cannot start the agent")
			      : serve_steps(listener, agent, token, setup, err);
	if (steps < 0 && pid > 0)
		kill(pid, SIGTERM);
	if (pid < 0 || waitpid(pid, &status, 0) < 0 || steps < 0)
		return -1;
	error_format(err, 0, "the agent %s, so no image was made",
		     status ? "did not end well" : "ran no step");
	return !status && steps              ? 0
	       : WIFEXITED(status) && status ? WEXITSTATUS(status)
					     : EXIT_ANSWER_NO;
}
