#include "control/gateway.h"

#include <signal.h>
#include <sys/resource.h>
#include <sys/un.h>

#include "base/text.h"
#include "base/units.h"
#include "control/request.h"

enum {
	FDS_FOR_A_REQUEST = 10,
	SPARE_FDS = 256,
	SPARE_CONNECTIONS = GATEWAY_CONNECTIONS - REQUESTS_AT_ONCE,
	LAST_DELIVERY_MS = 2000
};

int gateway_open(struct sandbox *sandbox, struct error *err)
{
	struct gateway *gateway = &sandbox->gateway;
	struct sockaddr_un address = control_address(sandbox->run.dir);
	struct rlimit files = { 0 };
	getrlimit(RLIMIT_NOFILE, &files);
	setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });
	if (files.rlim_max < SPARE_FDS + (SPARE_CONNECTIONS + 1) * FDS_FOR_A_REQUEST)
		return fail(err,
			    "the limit on open files is too low; raise it with ulimit -n 1024");
	rlim_t room = (files.rlim_max - SPARE_FDS) / FDS_FOR_A_REQUEST;
	gateway->most_connections = room < GATEWAY_CONNECTIONS ? room : GATEWAY_CONNECTIONS;
	gateway->inside =
		(struct inside){ &sandbox->view.shares, sandbox->root,
				 .refresh =
					 sandbox->boundary.needs_sync ? workspace_sync_path : NULL,
				 .user = sandbox };
	gateway->last_stream = MAIN_COMMAND;
	gateway->listener = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (gateway->listener < 0 ||
	    bind(gateway->listener, (struct sockaddr *)&address, sizeof address) < 0 ||
	    listen(gateway->listener, SOMAXCONN) < 0)
		return fail_errno(err, "cannot make the gateway's socket in the run's folder");
	return 0;
}

static void refuse(struct request *request, const char *reason)
{
	struct result result = { .outcome = OUTCOME_REFUSED, .reason = reason, .exit_code = -1 };
	request->state = REQUEST_ANSWERED;
	request_reply(request, result_to_json(&result, &(struct redactor){ 0 }), EXIT_REFUSED);
}

static int take_work(struct sandbox *sandbox, struct request *request, struct error *err)
{
	struct gateway *gateway = &sandbox->gateway;
	uint64_t longest = sandbox->spec->policy->commands.timeout.value;
	size_t working = 0, most = gateway->most_connections - SPARE_CONNECTIONS;
	each_request(other, gateway)
		working += other->number != 0;
	if (!sandbox->spec->is_gateway)
		return fail(
			err,
			"run %s is one command, which takes no requests; `cordon start` makes a "
			"sandbox that does",
			sandbox->run.id);
	if (working >= most)
		return fail(err, "%zu requests are under way, which is all that a sandbox takes",
			    most);
	request->number = ++gateway->last_number;
	request->arrived_at = steady_clock_ms();
	request->steps =
		request->order.steps.len > 1 || request->order.lists_steps ? json_array() : NULL;
	if (request->order.timeout_ms > longest)
		vec_push(&request->arena, &request->result.notices,
			 arena_printf(&request->arena,
				      "a request cannot raise its timeout, so it stays at %s "
				      "(commands.timeout)",
				      format_duration(longest).text));
	request_begin_step(sandbox, request);
	return 0;
}

static int take_answer(struct sandbox *sandbox, const struct request *request, struct error *err)
{
	const char *const *words = request->order.steps.at[0].at;
	if (approvals_answer(sandbox, words[0], text_equal(words[1], "approve"),
			     text_equal(words[2], "terminal") ? "terminal" : "command-line",
			     &request->who))
		return 0;
	return fail(err, "nothing waits as '%s'; it may have been answered, or have run out",
		    words[0]);
}

/* A hang-up can arrive in the same round as the next request, and be heard after it. */
static bool has_hung_up(const struct request *request)
{
	struct pollfd event = { request->caller.fd, POLLRDHUP };
	return event.fd < 0 || poll(&event, 1, 0) > 0;
}

static int take_export_lock(struct sandbox *sandbox, struct request *request, struct error *err)
{
	struct gateway *gateway = &sandbox->gateway;
	if (gateway->holder && !has_hung_up(gateway->holder))
		return fail(err, "another export of run %s is under way", sandbox->run.id);
	if (!sandbox->spec->is_gateway || !gateway_is_idle(gateway) || gateway->is_ending)
		return fail(err,
			    "processes still run in %s, and could change the files; wait for them, "
			    "or end it with `cordon stop %s`",
			    sandbox->run.id, sandbox->run.id);
	gateway->holder = request;
	return 0;
}

static int take_export_record(struct sandbox *sandbox, struct request *request, struct error *err)
{
	json_auto_t *fields = json_parse(slice_of_text(request->order.steps.at[0].at[0]));
	if (sandbox->gateway.holder != request || !json_is_object(fields) ||
	    !sandbox_record(sandbox, "export", json_incref(fields)))
		return fail(err, "the export cannot be recorded");
	return 0;
}

static json_t *tell_changes(struct sandbox *sandbox, struct request *request)
{
	if (!sandbox->spec->is_gateway || sandbox->gateway.is_ending)
		return json_pack("{sn}", "changes");
	request_refresh_after(sandbox, request);
	return json_pack("{so?}", "changes", tally_to_json(&sandbox->gateway.all_changes));
}

static void take_order(struct sandbox *sandbox, struct request *request, struct slice payload)
{
	struct error err;
	int status = order_decode(&request->arena, payload, &request->order, &err);
	uint32_t kind = request->order.kind;
	if (status == 0)
		status = kind < OPERATION_COUNT        ? take_work(sandbox, request, &err)
			 : kind == REQUEST_ANSWER      ? take_answer(sandbox, request, &err)
			 : kind == REQUEST_EXPORT_LOCK ? take_export_lock(sandbox, request, &err)
			 : kind == REQUEST_RECORD_EXPORT
				 ? take_export_record(sandbox, request, &err)
				 : 0;
	if (status < 0) {
		refuse(request, err.text);
	} else if (kind >= OPERATION_COUNT) {
		request->state =
			sandbox->gateway.holder == request ? REQUEST_ARRIVING : REQUEST_ANSWERED;
		request_reply(request,
			      kind == REQUEST_APPROVALS
				      ? approvals_to_json(&sandbox->gateway.approvals)
			      : kind == REQUEST_CHANGES ? tell_changes(sandbox, request)
							: json_object(),
			      0);
	}
}

/* What a step that has started has spent stays spent. */
static void lose_caller(struct sandbox *sandbox, struct request *request)
{
	channel_close(&request->caller);
	if (request->state == REQUEST_ARRIVING)
		request->state = REQUEST_ANSWERED;
	request_conclude(request, OUTCOME_STOPPED, "its caller hung up");
	request_abort(sandbox, request);
}

static void handle_caller(struct sandbox *sandbox, struct request *request)
{
	struct error err;
	struct frame frame;
	enum channel_state state = CHANNEL_IDLE;
	bool is_sound = true;
	/* Input comes only when it is asked for, so this cannot go on for long. */
	while (is_sound &&
	       (state = channel_receive(&request->caller, &frame, &err)) == CHANNEL_FRAME) {
		if (frame.type == CONTROL_REQUEST && request->state == REQUEST_ARRIVING)
			take_order(sandbox, request, frame.payload);
		else if (frame.type == CONTROL_INPUT)
			is_sound = pipes_take_input(sandbox, request, frame.payload);
		else if (frame.type == CONTROL_SIGNAL)
			request_signal(sandbox, request, (int)frame.stream);
		else
			is_sound = false;
		frame_close(&frame);
	}
	if (state != CHANNEL_IDLE)
		lose_caller(sandbox, request);
}

static void accept_caller(struct sandbox *sandbox)
{
	struct gateway *gateway = &sandbox->gateway;
	struct ucred who;
	auto_close int fd = accept4(gateway->listener, NULL, NULL, SOCK_CLOEXEC);
	if (fd < 0 && is_shortage(errno))
		sandbox_fall_short(sandbox, errno, "take a request");
	if (fd < 0 ||
	    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &who, &(socklen_t){ sizeof who }) < 0 ||
	    who.uid != geteuid())
		return;
	struct request *request = must_have(malloc(sizeof *request));
	*request =
		(struct request){ .next = gateway->requests,
				  .caller = { .fd = take_fd(&fd), .limit = CONTROL_LARGEST_FRAME },
				  .who = who,
				  .pipes = { { -1, -1, -1 }, { -1, -1, -1 } },
				  .result = EMPTY_RESULT };
	gateway->requests = request;
	gateway->connections++;
	handle_caller(sandbox, request);
}

size_t gateway_interest(struct gateway *gateway, struct pollfd *events)
{
	size_t count = 0;
	if (gateway->listener < 0)
		return 0;
	events[count++] = (struct pollfd){
		gateway->connections < gateway->most_connections ? gateway->listener : -1, POLLIN
	};
	each_request(request, gateway) {
		request->first_event = count;
		events[count] =
			(struct pollfd){ request->caller.fd, channel_events(&request->caller) };
		pipes_interest(request, events + count + 1);
		count += EVENTS_OF_A_REQUEST;
	}
	return count + approvals_interest(&gateway->approvals, events + count);
}

static void free_request(struct gateway *gateway, struct request **link)
{
	struct request *request = *link;
	*link = request->next;
	gateway->connections--;
	if (gateway->holder == request)
		gateway->holder = NULL;
	channel_close(&request->caller);
	pipes_close(&request->pipes);
	json_decref(request->steps);
	json_decref(request->result.changes);
	json_decref(request->result.denied);
	arena_free(&request->arena);
	free(request);
}

void gateway_serve(struct sandbox *sandbox, const struct pollfd *events)
{
	struct gateway *gateway = &sandbox->gateway;
	if (gateway->listener < 0)
		return;
	each_request(request, gateway) {
		const struct pollfd *own = events + request->first_event;
		if (own->revents & ~POLLOUT && request->caller.fd >= 0)
			handle_caller(sandbox, request);
		pipes_serve(sandbox, request, own + 1);
	}
	if (events[0].revents)
		accept_caller(sandbox);
}

static void deliver_and_forget(struct gateway *gateway)
{
	struct error err;
	for (struct request **link = &gateway->requests, *request; (request = *link);) {
		if (request->caller.fd >= 0)
			channel_flush(&request->caller, &err);
		bool is_over = request->state == REQUEST_ANSWERED &&
			       (request->caller.fd < 0 || !request->caller.first);
		if (is_over && request->pipes.outer[STDOUT_FILENO] < 0 &&
		    request->pipes.outer[STDERR_FILENO] < 0)
			free_request(gateway, link);
		else
			link = &request->next;
	}
}

static int64_t keep_step_time(struct sandbox *sandbox, struct request *request, int64_t now)
{
	if (request->state != REQUEST_RUNNING || request->step.is_killed)
		return 0;
	if (now >= request->step.deadline || pipes_are_starved(request)) {
		request_hit_limit(sandbox, request,
				  now >= request->step.deadline ? "timeout" : "input");
		return 0;
	}
	int look_ms = pipes_poll_input(request);
	return look_ms && now + look_ms < request->step.deadline ? now + look_ms
								 : request->step.deadline;
}

int64_t gateway_keep_time(struct sandbox *sandbox, int64_t now)
{
	struct gateway *gateway = &sandbox->gateway;
	if (gateway->listener < 0)
		return 0;
	deliver_and_forget(gateway);
	each_request(request, gateway)
		if (request->state == REQUEST_QUEUED)
			request_start_step(sandbox, request);
	int64_t due = approvals_serve(sandbox, now);
	each_request(request, gateway) {
		int64_t own = keep_step_time(sandbox, request, now);
		due = own && (!due || own < due) ? own : due;
	}
	/* A request that ended just now may have nothing more to wake the loop. */
	deliver_and_forget(gateway);
	return due;
}

int gateway_handle_init(struct sandbox *sandbox, const struct frame *frame,
			const struct message *message, struct error *err)
{
	struct gateway *gateway = &sandbox->gateway;
	if (frame->type == MESSAGE_GONE && gateway->lingering) {
		gateway->lingering--;
		if (gateway_is_idle(gateway))
			request_refresh_after(sandbox, NULL);
		return 0;
	}
	each_request(request, gateway)
		if (request->state == REQUEST_RUNNING && request->step.stream == frame->stream)
			return request_handle_init(sandbox, request, frame->type, message, err);
	return fail(err, "a frame of type %u is about no command", frame->type);
}

void gateway_tell_denial(struct gateway *gateway, const struct denial *denial)
{
	each_request(request, gateway)
		if (request->state == REQUEST_RUNNING)
			denials_count(&request->arena, &request->network_denials, denial);
}

void gateway_tell_refused_call(struct gateway *gateway, const json_t *denial)
{
	each_request(request, gateway)
		if (request->state == REQUEST_RUNNING)
			denials_count_request(&request->result.denied, denial);
}

void gateway_tell_waiting(struct gateway *gateway, const json_t *approval)
{
	auto_buf struct buf line = { 0 };
	json_add_line(&line, approval);
	each_request(request, gateway)
		if (request->state == REQUEST_RUNNING)
			channel_post(&request->caller,
				     &(struct frame){ CONTROL_WAITING, 0, slice_of(&line) });
}

void gateway_refuse_more(struct sandbox *sandbox)
{
	sandbox->gateway.is_ending = true;
	approvals_close(sandbox);
}

/* A process that was killed at the end may have changed more than the trackers were asked for. */
void gateway_sum_changes(struct sandbox *sandbox)
{
	struct gateway *gateway = &sandbox->gateway;
	struct refresh_report report = { .defers_news = true };
	struct error err;
	if (!sandbox->launched || !sandbox->refresh || staging_folder(sandbox) >= 0 ||
	    !gateway_is_idle(gateway))
		return;
	refresh_after(sandbox, true, sandbox->arena, &report, &err);
	tally_add(&gateway->all_changes, report.changes);
	json_decref(report.changes);
	sandbox->result.changes = tally_to_json(&gateway->all_changes);
}

void gateway_finish(struct sandbox *sandbox)
{
	struct gateway *gateway = &sandbox->gateway;
	struct error err;
	if (gateway->listener < 0)
		return;
	close_fd(&gateway->listener);
	gateway->holder = NULL;
	each_request(request, gateway) {
		if (request->state == REQUEST_QUEUED)
			request_start_step(sandbox, request);
		if (request->state == REQUEST_RUNNING) {
			request->result.signal = SIGKILL;
			request_end_step(sandbox, request);
		}
	}
	int64_t end = steady_clock_ms() + LAST_DELIVERY_MS;
	while (gateway->requests) {
		struct channel *caller = &gateway->requests->caller;
		for (int64_t left; caller->fd >= 0 && channel_flush(caller, &err) == 0 &&
				   caller->first && (left = end - steady_clock_ms()) > 0;)
			poll(&(struct pollfd){ caller->fd, POLLOUT }, 1, (int)left);
		free_request(gateway, &gateway->requests);
	}
	tally_clear(&gateway->untold);
	tally_clear(&gateway->all_changes);
}
