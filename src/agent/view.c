/* An agent's run, with its transcript on stdout. */
#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "agent/agent.h"
#include "agent/transcript.h"
#include "base/text.h"

enum {
	LOOK_EVERY_MS = 100,
	SHOWN_LINES = 4,
	VIEWER_TIMEOUT_MS = 5000
};

/* In a process of its own, so that a reader who stops cannot hold up the supervisor. */
static _Noreturn void show_transcript(const struct store *store, int lifeline)
{
	struct follower follower = NO_FOLLOWER;
	struct run run = NO_RUN;
	char id[RUN_ID_LEN + 1] = "";
	(void)signal(SIGINT, SIG_IGN);
	if (read(lifeline, id, RUN_ID_LEN) != RUN_ID_LEN || run_open(store, id, &run) < 0)
		_exit(0);
	for (bool is_last = false; !is_last;) {
		is_last = poll(&(struct pollfd){ lifeline, POLLIN }, 1, LOOK_EVERY_MS) > 0;
		for (json_t *line; (line = follower_next(&follower, run.dir, TRANSCRIPT_FILE));
		     json_decref(line)) {
			auto_arena struct arena arena = { 0 };
			auto_buf struct buf text = { 0 };
			act_list acts = transcript_acts(&arena, line);
			vec_each(act, &acts)
				act_add_text(&text, act, "", SHOWN_LINES);
			if (write_all(STDOUT_FILENO, text.data, text.len) < 0)
				_exit(0);
		}
	}
	_exit(0);
}

static bool notify_viewer(const char *id, void *lifeline)
{
	send(*(int *)lifeline, id, RUN_ID_LEN, MSG_NOSIGNAL);
	return true;
}

json_t *agent_run_in_view(struct arena *arena, const struct store *store, struct run_spec request,
			  const char *prompt, bool shows, int *status)
{
	string_list notices = { 0 };
	int ends[2] = { -1, -1 };
	fflush(stdout);
	pid_t viewer = shows && socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0
			       ? fork()
			       : -1;
	if (viewer == 0) {
		close(ends[0]);
		show_transcript(store, ends[1]);
	}
	close_fd(&ends[1]);
	auto_close int lifeline = ends[0];
	/* What is typed is an answer to an approval, and never the agent's input. */
	redirect_to_null(STDIN_FILENO);
	request.created = viewer > 0 ? notify_viewer : NULL;
	request.listener = &lifeline;
	json_t *result = agent_run(arena, store, request, prompt, status, &notices);
	if (viewer > 0 && shutdown(lifeline, SHUT_WR) == 0 &&
	    poll(&(struct pollfd){ lifeline, POLLIN }, 1, VIEWER_TIMEOUT_MS) > 0)
		waitpid(viewer, NULL, 0);
	vec_each(notice, &notices)
		say("%s", *notice);
	if (*json_get_text(result, "reason"))
		say("%s", json_get_text(result, "reason"));
	return result;
}
