/* The monitor gets the run's id, and sends [event, fields] for each report, and then []. */
#include "agent/monitor_link.h"

#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/text.h"

enum {
	LARGEST_REPORT = 64 << 10
};

static void send_report(void *socket, const char *event, json_t *fields)
{
	auto_buf struct buf line = { 0 };
	json_auto_t *report = event ? json_pack("[so]", event, fields) : json_array();
	json_add_line(&line, report);
	if (send(*(int *)socket, line.data, line.len, MSG_NOSIGNAL) < 0)
		_exit(EXIT_REFUSED);
}

static _Noreturn void become_monitor(const struct store *store, const struct run_spec *request,
				     int socket)
{
	struct run run = NO_RUN;
	char id[RUN_ID_LEN + 1] = "";
	/* Ctrl-C is for the agent, whose last steps are still to be read. */
	if (setsid() < 0 || prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || chdir("/") < 0 ||
	    redirect_to_null(STDOUT_FILENO) < 0 || read(socket, id, RUN_ID_LEN) != RUN_ID_LEN ||
	    run_open(store, id, &run) < 0)
		_exit(EXIT_REFUSED);
	monitor_run(store, request, &run, socket, send_report, &socket);
	send_report(&socket, NULL, NULL);
	_exit(0);
}

int monitor_link_start(struct monitor_link *link, struct observer *observer,
		       const struct store *store, const struct run_spec *request, struct error *err)
{
	int ends[2];
	if (!request->policy->agent.monitor.model)
		return 0;
	fflush(stdout);
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
		return fail_errno(err, "cannot start the monitor");
	pid_t pid = fork();
	if (pid == 0) {
		close(ends[0]);
		become_monitor(store, request, ends[1]);
	}
	close(ends[1]);
	*link = (struct monitor_link){ observer, MAX(pid, 0), ends[0] };
	return pid < 0 ? fail_errno(err, "cannot start the monitor") : 0;
}

/* Takes over fields. */
static void record(struct monitor_link *link, const char *event, json_t *fields)
{
	struct context *context = link->observer->context;
	bool is_flag = text_equal(json_get_text(fields, "verdict"), "flag");
	bool stops = is_flag && context->policy->agent.monitor.on_flag == ON_FLAG_STOP;
	monitor_count(&link->tally, event, fields);
	if (is_flag)
		json_put(fields, "stops", json_boolean(stops));
	if (stops)
		context_blame(context, OUTCOME_STOPPED, CAUSE_WORK,
			      arena_printf(context->arena, "the monitor, a model, flagged it: %s",
					   json_get_text(fields, "reason")));
	if (is_flag || text_equal(event, "monitor.fail"))
		alerts_record(link->observer->alerts, event, fields,
			      is_flag ? link->tally.flags == 1 : link->tally.failures == 1);
	else
		context_record(context, event, fields);
}

static void hang_up(struct monitor_link *link, const char *failure)
{
	if (!link->is_done)
		record(link, "monitor.fail", json_pack("{ss}", "reason", failure));
	link->is_done = true;
	link->observer->is_awaited = false;
	close_fd(&link->socket);
}

static void receive(void *user, short events)
{
	static char bytes[LARGEST_REPORT];
	struct monitor_link *link = user;
	ssize_t got = recv(link->socket, bytes, sizeof bytes, MSG_DONTWAIT);
	if (got < 0 && errno == EAGAIN)
		return;
	json_auto_t *report =
		got > 0 ? json_parse((struct slice){ (const uint8_t *)bytes, (size_t)got }) : NULL;
	link->is_done = report && !json_array_size(report);
	if (json_array_size(report))
		record(link, json_string_value(json_array_get(report, 0)),
		       json_incref(json_array_get(report, 1)));
	else
		hang_up(link, "its process died");
}

static void send_id(struct monitor_link *link)
{
	if (!link->has_id)
		send(link->socket, link->observer->context->run.id, RUN_ID_LEN, MSG_NOSIGNAL);
	link->has_id = true;
}

void monitor_link_watch(struct monitor_link *link, struct loop *loop)
{
	if (link->socket < 0 || link->observer->context->phase == PHASE_REFUSING)
		return;
	send_id(link);
	loop_watch(loop, (struct watcher){ link->socket, POLLIN, receive, link });
}

void monitor_link_finish(struct monitor_link *link)
{
	if (link->socket < 0)
		return;
	send_id(link);
	shutdown(link->socket, SHUT_WR);
	link->observer->is_awaited = true;
}

void monitor_link_settle(struct monitor_link *link)
{
	if (!link->observer)
		return;
	struct context *context = link->observer->context;
	hang_up(link, "it had not read to the end when the wait for it was over");
	context->result.monitor = link->summary =
		monitor_summary(&link->tally, context->policy->agent.monitor.model);
}

void monitor_link_close(struct monitor_link *link)
{
	close_fd(&link->socket);
	if (link->pid && kill(link->pid, SIGKILL) == 0)
		waitpid(link->pid, NULL, 0);
	json_decref(link->summary);
}
