/* The operator's own OpenSSH, with their settings, less all that would lend the host anything. */
#include <poll.h>
#include <signal.h>
#include <sodium.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "base/units.h"
#include "runtime/host/link.h"

/* Any login shell reads this alike. The PATH of a command over ssh lacks the user's own programs.
 */
#define REMOTE_COMMAND "exec sh -c 'PATH=\"$PATH:$HOME/.local/bin\"; exec cordon serve'"
/* The operator's PATH may lead into a workspace, and ssh runs outside every sandbox. */
#define SSH_PATH "/usr/local/bin:/usr/bin:/bin"
#define KEY_FILE "host-key"
#define KEY_REASON "HOSTNAME "

enum {
	CHECK_PERIOD_MS = 25,
	HELLO_TIMEOUT_MS = 90000,
	EXIT_TIMEOUT_MS = 2000,
	LOGIN_TRIES = 6,
	RETRY_MS = 150,
	EXIT_OF_SSH = 255
};

/* The first value that ssh meets is the one that counts, so no file of settings can undo these. */
static const char *const settings[] = {
	"StrictHostKeyChecking=yes",
	"NoHostAuthenticationForLocalhost=no",
	"VerifyHostKeyDNS=no",
	"UpdateHostKeys=no",
	/* A shared connection was checked, and forwards, by the settings of whoever opened it. */
	"ControlPath=none",
	"ForwardAgent=no",
	"ForwardX11=no",
	"ClearAllForwardings=yes",
	"Tunnel=no",
	"GSSAPIDelegateCredentials=no",
	"PermitLocalCommand=no",
	"BatchMode=yes",
	"RequestTTY=no",
	"EscapeChar=none",
	"RemoteCommand=none",
	"SessionType=default",
	"StdinNull=no",
	"ForkAfterAuthentication=no",
	"LogLevel=INFO",
	"ConnectTimeout=30",
	"ServerAliveInterval=10",
	"ServerAliveCountMax=2",
};

/* No option can undo a SendEnv, so ssh gets only the variables that it needs to log in. */
static void withhold_variables(struct arena *arena, struct tool *tool)
{
	static const char *const kept[] = { "HOME",
					    "USER",
					    "LOGNAME",
					    "SHELL",
					    "XDG_RUNTIME_DIR",
					    "SSH_AUTH_SOCK",
					    "SSH_SK_PROVIDER",
					    "KRB5CCNAME",
					    "KRB5_CONFIG" };
	for (char **entry = environ; *entry; entry++) {
		const char *name = arena_strndup(arena, *entry, strcspn(*entry, "="));
		if (*name && !array_any(one, kept, text_equal(*one, name)))
			vec_push(arena, &tool->env, name);
	}
	vec_push(arena, &tool->env, "PATH=" SSH_PATH);
}

const char *link_find_ssh(struct arena *arena)
{
	return tool_find_on(arena, SSH_PATH, "ssh");
}

static int start_ssh(struct host_link *link, const char *key_folder, struct error *err)
{
	struct arena *arena = link->arena;
	struct tool tool = { .is_apart = true, .folder = key_folder };
	int stream[2] = { -1, -1 }, errors[2] = { -1, -1 };
	const char *ssh = link_find_ssh(arena);
	if (!ssh)
		return fail(err, "there is no ssh in " SSH_PATH "; install OpenSSH's client");
	tool_add(arena, &tool, ssh);
	array_each(setting, settings)
		tool_add(arena, &tool, "-o", *setting);
	/* ssh tells that command the key that it is about to check. A certificate would wrap it. */
	if (key_folder)
		tool_add(arena, &tool, "-o", "HostKeyAlgorithms=-*-cert-*", "-o",
			 "KnownHostsCommand=/bin/sh -c 'echo \"$*\" >>" KEY_FILE "' sh %I %t %K");
	tool_add(arena, &tool, "--", link->launch->policy->host, REMOTE_COMMAND);
	withhold_variables(arena, &tool);
	bool has_ends = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, stream) == 0 &&
			pipe2(errors, O_CLOEXEC) == 0;
	link->channel.fd = stream[0];
	link->errors.fd = errors[0];
	tool.input = &stream[1];
	tool.output = stream[1];
	link->ssh = has_ends ? tool_start(&tool, errors[1], err)
			     : fail_errno(err, "cannot make the channel");
	close_fd(&stream[1]);
	close_fd(&errors[1]);
	return link->ssh < 0 ? -1 : 0;
}

static int reap(struct host_link *link, int timeout_ms)
{
	int status = -1;
	if (link->ssh <= 0)
		return -1;
	auto_close int ending = pidfd_open(link->ssh, 0);
	poll(&(struct pollfd){ ending, POLLIN }, 1, timeout_ms);
	/* Its group has the ProxyCommand too, once it has made one. */
	kill(-link->ssh, SIGKILL);
	kill(link->ssh, SIGKILL);
	waitpid(link->ssh, &status, 0);
	link->ssh = 0;
	return status;
}

static int explain_end(struct host_link *link, struct error *err)
{
	const char *host = link->launch->policy->host;
	int status = reap(link, EXIT_TIMEOUT_MS);
	int code = status >= 0 && WIFEXITED(status) ? WEXITSTATUS(status) : 0;
	error_format(err, 0, "%s", stderr_tail_line(&link->errors));
	if (text_ends(err->text, "."))
		err->text[strlen(err->text) - 1] = '\0';
	if (code == EXIT_OF_SSH && strstr(err->text, "has changed and you have requested"))
		error_format(err, 0,
			     "its host key is not the one that ssh knows, so it may be another "
			     "machine; `ssh %s` shows both, and its owner can say which is right",
			     host);
	else if (code == EXIT_OF_SSH && strstr(err->text, "Host key verification failed"))
		error_append(err,
			     "cordon accepts only a host key that is already known: run `ssh %s` "
			     "once, and check the fingerprint",
			     host);
	else if (code == EXIT_OF_SSH && strstr(err->text, "Permission denied"))
		error_append(err,
			     "cordon asks for no password or passphrase: `ssh -o BatchMode=yes %s "
			     "true` must work, as with a key in ssh-agent",
			     host);
	else if (code == EXIT_NOT_FOUND || strstr(err->text, "no command 'serve'"))
		error_append(err, "install cordon " CORDON_VERSION
				  " there, in /usr, /usr/local or ~/.local");
	return -1;
}

int link_await(struct host_link *link, int64_t timeout_ms, struct frame *frame, struct error *err)
{
	struct message message;
	enum channel_state state;
	for (int64_t end = steady_clock_ms() + timeout_ms;;) {
		channel_flush(&link->channel, err);
		if ((state = channel_receive(&link->channel, frame, err)) != CHANNEL_IDLE)
			break;
		struct pollfd events[] = { { link->channel.fd, channel_events(&link->channel) },
					   { link->errors.fd, POLLIN } };
		poll(events, ARRAY_LEN(events), CHECK_PERIOD_MS);
		if (events[1].revents)
			stderr_tail_read(&link->errors);
		if (link->launch->check(link->launch->user, err) < 0)
			return -1;
		if (steady_clock_ms() > end)
			return fail(err, "it had not answered after %s",
				    format_duration((uint64_t)timeout_ms).text);
	}
	if (state == CHANNEL_CLOSED)
		return explain_end(link, err);
	if (state == CHANNEL_BROKEN)
		return fail(err, "its answer is not cordon's; a login script there must print "
				 "nothing when ssh runs a command");
	frame_close(frame);
	if (frame->type != HOST_REFUSAL)
		return 0;
	return fail(err, "%.1500s",
		    message_decode(frame->payload, &message) ? message.text : "it refused");
}

/* Had ssh checked two keys, nothing would say which of them the connection has. */
static int read_host_key(struct host_link *link, const char *folder, struct error *err)
{
	auto_buf struct buf text = { 0 };
	bool is_one =
		read_file(AT_FDCWD, path_join(link->arena, folder, KEY_FILE), MIB, &text) == 0;
	for (char *rest = text.data, *line; (line = strsep(&rest, "\n"));) {
		if (!text_starts(line, KEY_REASON))
			continue;
		is_one &= !link->host_key || text_equal(link->host_key, line + strlen(KEY_REASON));
		link->host_key = arena_strdup(link->arena, line + strlen(KEY_REASON));
	}
	return is_one && link->host_key
		       ? 0
		       : fail(err, "ssh did not tell which host key it had checked, so no report "
				   "could be tied to this connection");
}

/* sshd hangs up on some of the clients that come at once (MaxStartups), as a batch's do. */
static int log_in(struct host_link *link, const char *key_folder, struct frame *hello,
		  struct error *err)
{
	for (unsigned tries = 1;; tries++) {
		if (start_ssh(link, key_folder, err) < 0)
			return -1;
		host_post_hello(&link->channel);
		if (link_await(link, HELLO_TIMEOUT_MS, hello, err) == 0)
			return 0;
		if (tries == LOGIN_TRIES || !strstr(err->text, "kex_exchange_identification"))
			return -1;
		link_close(link, 0);
		poll(NULL, 0, (int)(tries * (RETRY_MS + randombytes_uniform(RETRY_MS))));
	}
}

static int greet(struct host_link *link, const char *key_folder, struct error *err)
{
	struct frame frame;
	if (log_in(link, key_folder, &frame, err) < 0 || host_check_hello(&frame, err) < 0)
		return -1;
	/* A banner must not pass for the cause of a later failure. */
	for (int reads = 0; reads < 100 && link->errors.fd >= 0 &&
			    poll(&(struct pollfd){ link->errors.fd, POLLIN }, 1, 0) > 0;
	     reads++)
		stderr_tail_read(&link->errors);
	buf_truncate(&link->errors.tail, 0);
	return key_folder ? read_host_key(link, key_folder, err) : 0;
}

int link_open(struct arena *arena, const struct launch *launch, struct host_link *link,
	      struct error *err)
{
	struct error ignored;
	*link = NO_LINK;
	link->arena = arena;
	link->launch = launch;
	if (launch->policy->tier != TIER_CONFIDENTIAL)
		return greet(link, NULL, err);
	if (launch->run)
		return greet(link, run_path(arena, launch, GUEST_FOLDER), err);
	char *folder = arena_printf(arena, "%s/ssh-XXXXXX", launch->store->path);
	if (!mkdtemp(folder))
		return fail_errno(err, "cannot write in the state folder %s", launch->store->path);
	int status = greet(link, folder, err);
	tree_remove(launch->store->fd, path_name(folder), &ignored);
	return status;
}

int link_close(struct host_link *link, int timeout_ms)
{
	channel_close(&link->channel);
	int status = reap(link, timeout_ms);
	stderr_tail_close(&link->errors);
	return status;
}
