#include "control/gateway.h"

#include <sys/resource.h>

#include "base/text.h"
#include "control/request.h"

enum {
	REQUESTS_AT_ONCE = 256,
	SPARE_CONNECTIONS = 32, /* so that a full gateway can still be listed and answered */
	FDS_FOR_A_REQUEST = 10,
	SPARE_FDS = 256,
};

int gateway_open(struct gateway *gateway, struct error *err)
{
	struct sockaddr_un address = control_address(gateway->context->run.dir);
	struct rlimit files = { 0 };
	raise_file_limit(&files);
	if (files.rlim_max < SPARE_FDS + (SPARE_CONNECTIONS + 1) * FDS_FOR_A_REQUEST)
		return fail(err,
			    "the limit on open files is too low; raise it with ulimit -n 1024");
	rlim_t room = (files.rlim_max - SPARE_FDS) / FDS_FOR_A_REQUEST,
	       most = REQUESTS_AT_ONCE + SPARE_CONNECTIONS;
	gateway->most_connections = MIN(room, most);
	gateway->last_stream = MAIN_COMMAND;
	gateway->listener = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (gateway->listener < 0 ||
	    bind(gateway->listener, (struct sockaddr *)&address, sizeof address) < 0 ||
	    listen(gateway->listener, SOMAXCONN) < 0)
		return fail_errno(err, "cannot make the gateway's socket in the run's folder");
	return 0;
}

/* The exporter goes on to ask for more. */
static int reply(struct request *request, json_t *answer)
{
	request->state = request->gateway->exporter == request && request->channel.fd >= 0
				 ? REQUEST_ARRIVING
				 : REQUEST_ANSWERED;
	request_reply(request, answer, 0);
	return 0;
}

static int take_work(struct request *request, struct error *err)
{
	struct gateway *gateway = request->gateway;
	size_t working = 0, most = gateway->most_connections - SPARE_CONNECTIONS;
	each_request(other, gateway)
		working += other->number != 0;
	if (!gateway->takes_work && !request->order.has_terminal)
		return fail(err,
			    "run %s is one command, which takes no requests; `cordon start` makes "
			    "a sandbox that does",
			    gateway->context->run.id);
	if (gateway->takes_only_commit && request->order.kind != OPERATION_COMMIT)
		return fail(err, "run %s is ending, so nothing more starts",
			    gateway->context->run.id);
	if (working >= most)
		return fail(err, "%zu requests are under way, which is all that a sandbox takes",
			    most);
	if (workspace_look_inside(gateway->workspace) < 0)
		return fail_errno(err, "the gateway cannot see the sandbox's files");
	if (gateway->renew_grants && gateway->renew_grants(gateway->user, err) < 0)
		return -1;
	request_begin(request);
	return 0;
}

static int list_approvals(struct request *request, struct error *err)
{
	return reply(request, approvals_to_json(&request->gateway->admission->approvals));
}

static int take_answer(struct request *request, struct error *err)
{
	const char *const *words = request_words(request)->at;
	enum answer answer = ANSWER_COUNT - 1;
	while (answer > ANSWER_DENY && !text_equal(words[1], answer_names[answer]))
		answer--;
	if (approvals_answer(&request->gateway->admission->approvals, words[0], answer,
			     text_equal(words[2], "terminal") ? "terminal" : "command-line",
			     &request->who, err) < 0)
		return -1;
	return reply(request, json_object());
}

static int change_grant(struct request *request, struct error *err)
{
	struct gateway *gateway = request->gateway;
	const char *said =
		gateway->change_grant(gateway->user, &request->order, &request->who, err);
	return said ? reply(request, json_pack("{so}", "said", json_text(said))) : -1;
}

/* A hang-up can arrive in the same turn as the next request, and be handled after it. */
static bool has_hung_up(const struct request *request)
{
	struct pollfd event = { request->channel.fd, POLLRDHUP };
	return event.fd < 0 || poll(&event, 1, 0) > 0;
}

static int take_export_lock(struct request *request, struct error *err)
{
	struct gateway *gateway = request->gateway;
	const struct context *context = gateway->context;
	if (context_is_over(context))
		return fail(err, "run %s is ending; export it once it has ended", context->run.id);
	if (workspace_is_busy(gateway->workspace) && gateway->takes_work) {
		if (request->state != REQUEST_QUEUED)
			channel_post(&request->channel, &(struct frame){ CONTROL_QUEUED });
		request->state = REQUEST_QUEUED;
		return 0;
	}
	if (gateway->exporter && !has_hung_up(gateway->exporter))
		return fail(err, "another export of run %s is under way", context->run.id);
	if (!gateway->takes_work || context->processes || context->phase != PHASE_RUNNING)
		return fail(err,
			    "processes still run in %s, and could change the files; wait for them, "
			    "or end it with `cordon stop %s`",
			    context->run.id, context->run.id);
	gateway->exporter = request;
	return reply(request, json_object());
}

static int record_export(struct request *request, struct error *err)
{
	json_auto_t *fields = json_parse(slice_of_text(request_words(request)->at[0]));
	if (request->gateway->exporter != request || !json_is_object(fields) ||
	    !context_record(request->gateway->context,
			    json_object_get(fields, "redo") ? "undo" : "export",
			    json_incref(fields)))
		return fail(err, "the export cannot be recorded");
	return reply(request, json_object());
}

static void reply_with_changes(void *user)
{
	struct request *request = user;
	reply(request,
	      json_pack("{so?}", "changes", workspace_all_changes(request->gateway->workspace)));
}

static int list_changes(struct request *request, struct error *err)
{
	if (!request->gateway->takes_work || request->gateway->context->phase != PHASE_RUNNING)
		return reply(request, json_pack("{sn}", "changes"));
	request->state = REQUEST_UPDATING;
	request->update = (struct workspace_update){ .report = &request->report,
						     .done = reply_with_changes,
						     .user = request };
	workspace_update(request->gateway->workspace, &request->update);
	return 0;
}

static void refuse(struct request *request, const char *reason)
{
	struct result result = { .outcome = OUTCOME_REFUSED, .reason = reason, .exit_code = -1 };
	request->state = REQUEST_ANSWERED;
	request->pipes.is_released = true;
	request_reply(request, result_to_json(&result, &(struct redactor){ 0 }), EXIT_REFUSED);
}

static void take_order(struct request *request, struct slice payload)
{
	static int (*const takers[REQUEST_KIND_COUNT])(struct request *, struct error *) = {
		[REQUEST_APPROVALS] = list_approvals,     [REQUEST_ANSWER] = take_answer,
		[REQUEST_EXPORT_LOCK] = take_export_lock, [REQUEST_RECORD_EXPORT] = record_export,
		[REQUEST_CHANGES] = list_changes,         [REQUEST_GRANT] = change_grant,
		[REQUEST_REVOKE] = change_grant,
	};
	struct order *order = &request->order;
	struct error err;
	if (order_decode(&request->arena, payload, order, &err) < 0 ||
	    (order->kind < OPERATION_COUNT ? take_work : takers[order->kind])(request, &err) < 0)
		refuse(request, err.text);
}

static void read_caller(void *user, short events)
{
	struct request *request = user;
	struct error err;
	struct frame frame;
	enum channel_state state = CHANNEL_IDLE;
	bool is_valid = true;
	if (!(events & ~POLLOUT) || request->channel.fd < 0)
		return;
	/* Input comes only when it is asked for, so this cannot go on for long. */
	while (is_valid &&
	       (state = channel_receive(&request->channel, &frame, &err)) == CHANNEL_FRAME) {
		if (frame.type == CONTROL_REQUEST && request->state == REQUEST_ARRIVING)
			take_order(request, frame.payload);
		else if (frame.type == CONTROL_INPUT)
			is_valid = pipes_take_input(&request->pipes, frame.payload);
		else if (frame.type == CONTROL_SIGNAL)
			request_signal(request, (int)frame.stream);
		else if (frame.type == CONTROL_RESIZE)
			request_resize(request, frame.stream >> 16, frame.stream & UINT16_MAX);
		else
			is_valid = false;
		frame_close(&frame);
	}
	if (state == CHANNEL_IDLE)
		return;
	channel_close(&request->channel);
	if (request->state == REQUEST_ARRIVING)
		request->state = REQUEST_ANSWERED;
	request_abort(request, "its caller hung up");
}

static void accept_caller(void *user, short events)
{
	struct gateway *gateway = user;
	struct ucred who;
	auto_close int fd = accept4(gateway->listener, NULL, NULL, SOCK_CLOEXEC);
	if (fd < 0 && is_shortage(errno))
		context_fall_short(gateway->context, errno, "take a request");
	if (fd < 0 ||
	    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &who, &(socklen_t){ sizeof who }) < 0 ||
	    who.uid != geteuid())
		return;
	struct request *request = must_have(malloc(sizeof *request));
	*request = (struct request){
		.next = gateway->requests,
		.gateway = gateway,
		.channel = { .fd = take_fd(&fd), .limit = CONTROL_LARGEST_FRAME },
		.caller = { .arena = &request->arena, .channel = &request->channel },
		.who = who,
		.pipes = { .order = &request->order,
			   .limits = &gateway->context->policy->limits,
			   .caller = &request->channel,
			   .boundary = gateway->boundary,
			   .inner = { -1, -1, -1 },
			   .outer = { -1, -1, -1 } },
		.result = EMPTY_RESULT,
	};
	gateway->requests = request;
	gateway->connections++;
	read_caller(request, POLLIN);
}

static void free_request(struct gateway *gateway, struct request **link)
{
	struct request *request = *link;
	*link = request->next;
	gateway->connections--;
	if (gateway->exporter == request)
		gateway->exporter = NULL;
	channel_close(&request->channel);
	pipes_close(&request->pipes);
	json_decref(request->steps);
	json_decref(request->result.changes);
	json_decref(request->result.denied);
	arena_free(&request->arena);
	free(request);
}

/* Sends what waits for its caller. Returns whether nothing is left. */
static bool deliver(struct request *request)
{
	struct error err;
	return request->channel.fd < 0 || channel_flush(&request->channel, &err) < 0 ||
	       !request->channel.first;
}

void gateway_prune(struct gateway *gateway)
{
	for (struct request **link = &gateway->requests, *request; (request = *link);) {
		if (deliver(request) && request->state == REQUEST_ANSWERED &&
		    request->pipes.outer[STDOUT_FILENO] < 0 &&
		    request->pipes.outer[STDERR_FILENO] < 0)
			free_request(gateway, link);
		else
			link = &request->next;
	}
}

void gateway_tick(struct gateway *gateway, struct loop *loop)
{
	struct error err;
	each_request(request, gateway)
		if (request->state != REQUEST_QUEUED)
			request_tick(request, loop);
		else if (take_export_lock(request, &err) < 0)
			refuse(request, err.text);
	/* One that was answered just now may have nothing more to wake the loop. */
	gateway_prune(gateway);
}

void gateway_watch(struct gateway *gateway, struct loop *loop)
{
	bool is_open =
		gateway->context->phase > PHASE_LAUNCHING && gateway->context->phase < PHASE_ENDING;
	each_request(request, gateway) {
		struct channel *channel = &request->channel;
		if (is_open) {
			loop_watch(loop, (struct watcher){ channel->fd, channel_events(channel),
							   read_caller, request });
			pipes_watch(&request->pipes, loop,
				    request->state == REQUEST_RUNNING && !request->step.is_killed);
		} else if (!deliver(request)) {
			loop_watch(loop, (struct watcher){ channel->fd, POLLOUT });
		}
	}
	if (is_open && gateway->connections < gateway->most_connections)
		loop_watch(loop,
			   (struct watcher){ gateway->listener, POLLIN, accept_caller, gateway });
}

static void end_lingering(struct gateway *gateway)
{
	gateway->lingering--;
	if (gateway->context->processes > 1) {
		gateway->context->processes--;
		return;
	}
	gateway->after_lingering = (struct workspace_update){ .ended = 1 };
	workspace_update(gateway->workspace, &gateway->after_lingering);
}

int gateway_handle(struct gateway *gateway, const struct frame *frame,
		   const struct message *message, struct error *err)
{
	if (frame->type == MESSAGE_GONE && gateway->lingering) {
		end_lingering(gateway);
		return 0;
	}
	each_request(request, gateway) {
		if (request->pipes.stream != frame->stream)
			continue;
		if (frame->type == MESSAGE_INPUT_READ) {
			request->pipes.input_read = message->number[0];
		} else if (frame->type != MESSAGE_GONE && request->state == REQUEST_RUNNING) {
			request_handle(request, frame->type, message);
			return 0;
		}
	}
	/* A count may come after its request has gone. */
	return frame->type == MESSAGE_INPUT_READ
		       ? 0
		       : fail(err, "a frame of type %u is about no command", frame->type);
}

void gateway_finish(struct gateway *gateway)
{
	struct error err;
	close_fd(&gateway->listener);
	each_request(request, gateway)
		if (request->state == REQUEST_RUNNING)
			request_cut_off(request);
		else if (request->state == REQUEST_QUEUED && take_export_lock(request, &err) < 0)
			refuse(request, err.text);
}

bool gateway_is_drained(const struct gateway *gateway)
{
	each_request(request, gateway)
		if (!deliver(request))
			return false;
	return true;
}

void gateway_close(struct gateway *gateway)
{
	close_fd(&gateway->listener);
	while (gateway->requests)
		free_request(gateway, &gateway->requests);
}
