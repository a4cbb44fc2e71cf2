/* The admission pipeline, in every order of events that a seed can draw. */
#include <sys/mman.h>
#include <sys/socket.h>

#include "../fuzz/scratch.h"
#include "base/units.h"
#include "net/broker.h"
#include "unit.h"
#include "workspace/mode.h"

enum {
	SEEDS = 400,
	EVENTS = 60,
	ACTIONS = 8,
	BUDGET = 3
};

static const char *const settings[] = { "workspace.mode=empty",
					"model={provider: anthropic}",
					"limits={turns: 3, tokens: 1000}",
					"services={b: {url: 'https://b.example', rules: [{method: "
					"POST, path: /r, capability: r}]}}",
					"capabilities={r: {decision: ask, max_count: 3}}",
					NULL };

struct world {
	struct arena arena;
	struct redactor redactor;
	struct context context;
	struct scheduler scheduler;
	struct admission admission;
	bool is_gate_closed;
};

struct probe {
	struct world *world;
	struct action action;
	const char *target; /* stands for a script's content */
	enum verdict verdict;
	int waits; /* for the guest, in each evaluation */
	char approval[32];
	const char *shown_target, *evaluated_target;
	bool is_submitted, is_approved, is_withdrawn;
	int starts, refusals;
	enum refusal refusal;
};

static void say_nothing(void *user, const char *text)
{
}

static void world_open(struct world *world)
{
	static struct policy place;
	static struct inside inside = { .root = -1 };
	*world = (struct world){ .context = { .arena = &world->arena,
					      .policy = fixed_policy(&place, settings),
					      .redactor = &world->redactor,
					      .audit = { memfd_create("audit", MFD_CLOEXEC), "a",
							 &world->redactor },
					      .phase = PHASE_RUNNING,
					      .result = EMPTY_RESULT } };

	admission_init(&world->admission, &world->context, &inside, &world->scheduler);
	world->admission.approvals.is_terminal_taken = true;
	world->admission.approvals.say = say_nothing;
}

static void world_close(struct world *world)
{
	audit_close(&world->context.audit);
	scheduler_close(&world->scheduler);
	arena_free(&world->arena);
}

static void tick(struct world *world, int64_t later_ms)
{
	admission_tick(&world->admission, &(struct loop){ .now = steady_clock_ms() + later_ms });
}

static void stop(struct world *world)
{
	world->context.phase = PHASE_STOPPING;
	admission_close(&world->admission);
}

static struct decision evaluate(void *owner)
{
	struct probe *probe = owner;
	struct decision decision = { 0 };
	for (int left = probe->waits; left > 0; left--)
		coroutine_yield(&probe->world->scheduler);
	probe->evaluated_target = probe->target;
	decision_add(probe->action.arena, &decision,
		     (struct required_capability){ "r", probe->target, .verdict = probe->verdict,
						   .why = "a rule" });
	return decision;
}

static void asked(void *owner, const json_t *approval)
{
	struct probe *probe = owner;
	if (!approval)
		return;
	snprintf(probe->approval, sizeof probe->approval, "%s", json_get_text(approval, "id"));
	probe->shown_target = probe->evaluated_target;
}

static bool take_turn(void *owner)
{
	return !((struct probe *)owner)->world->is_gate_closed;
}

static json_t *describe(void *owner, const char **event)
{
	*event = "probe.start";
	return json_object();
}

static void start(void *owner)
{
	struct probe *probe = owner;
	const struct context *context = &probe->world->context;
	probe->starts++;
	assert_int_equal(context->phase, PHASE_RUNNING);
	assert_false(context_is_concluded(context) || probe->is_withdrawn);
	assert_string_equal(json_get_text(context->audit.last_event, "event"), "probe.start");
	assert_int_not_equal(probe->verdict, VERDICT_DENY);
	if (probe->verdict == VERDICT_ASK) {
		assert_true(probe->is_approved);
		assert_string_equal(probe->shown_target, probe->target);
	}
}

static void refuse(void *owner, enum refusal refusal, const char *reason)
{
	struct probe *probe = owner;
	assert_true(*reason);
	probe->refusals++;
	probe->refusal = refusal;
}

static const struct action_type probe_type = { .last_phase = PHASE_RUNNING,
					       .reads_files = true,
					       .evaluate = evaluate,
					       .asked = asked,
					       .take_turn = take_turn,
					       .describe = describe,
					       .start = start,
					       .refuse = refuse };

static void submit(struct world *world, struct probe *probe, enum verdict verdict, int waits)
{
	*probe = (struct probe){
		.world = world,
		.action = { .type = &probe_type, .owner = probe, .arena = &world->arena },
		.verdict = verdict,
		.target = "first",
		.waits = waits,
		.is_submitted = true
	};
	admission_submit(&world->admission, &probe->action);
}

static bool answer(struct probe *probe, bool approves)
{
	probe->is_approved |= approves && probe->action.state == ACTION_ASKING;
	return approvals_answer(&probe->world->admission.approvals, probe->approval,
				approves ? ANSWER_ONCE : ANSWER_DENY, "command-line", NULL,
				&(struct error){ 0 }) == 0;
}

/* How many more uses the ledger would take. */
static int budget_left(struct world *world)
{
	for (int left = 0;; left++) {
		struct decision decision = { 0 };
		decision_add(&world->arena, &decision,
			     (struct required_capability){ "r", "", .verdict = VERDICT_ALLOW,
							   .why = "" });
		ledger_reserve(&world->arena, &world->admission.ledger, world->context.policy,
			       &world->arena, &decision);
		if (decision.verdict == VERDICT_DENY)
			return left;
	}
}

static void an_approval_that_a_stop_overtakes_starts_nothing(void **state)
{
	struct world world;
	struct probe queued, late;
	world_open(&world);
	submit(&world, &queued, VERDICT_ASK, 0);
	submit(&world, &late, VERDICT_ASK, 0);
	world.is_gate_closed = true;
	assert_true(answer(&queued, true));
	stop(&world);
	assert_false(answer(&late, true));
	assert_true(queued.refusals == 1 && queued.refusal == REFUSAL_ENDING);
	assert_true(late.refusals == 1 && late.refusal == REFUSAL_APPROVAL);
	assert_int_equal(budget_left(&world), BUDGET);
	world_close(&world);
}

static void what_cannot_be_recorded_does_not_start(void **state)
{
	struct world world;
	struct probe probe;
	world_open(&world);
	auto_close int unwritable = open("/dev/null", O_RDONLY | O_CLOEXEC);
	dup2(unwritable, world.context.audit.fd);
	submit(&world, &probe, VERDICT_ALLOW, 0);
	assert_true(!probe.starts && probe.refusal == REFUSAL_UNRECORDED);
	assert_int_equal(world.context.result.outcome, OUTCOME_ERROR);
	assert_int_equal(budget_left(&world), BUDGET);
	world_close(&world);
}

static void queued_actions_start_in_the_order_in_which_they_came(void **state)
{
	struct world world;
	struct probe first, second;
	world_open(&world);
	world.is_gate_closed = true;
	submit(&world, &first, VERDICT_ALLOW, 0);
	world.is_gate_closed = false;
	submit(&world, &second, VERDICT_ALLOW, 0);
	assert_int_equal(second.starts, 0);
	tick(&world, 0);
	assert_true(first.starts && second.starts);
	world_close(&world);
}

static void draw_event(struct world *world, struct probe *probe, uint64_t *seed)
{
	static const enum verdict verdicts[] = { VERDICT_ASK, VERDICT_ASK, VERDICT_ALLOW,
						 VERDICT_DENY };
	uint32_t event = seeded_random(seed) % 100;
	if (!probe->is_submitted) {
		submit(world, probe, verdicts[event % ARRAY_LEN(verdicts)],
		       (int)(seeded_random(seed) % 3));
	} else if (event < 30) {
		answer(probe, event >= 4);
	} else if (event < 35) {
		probe->is_withdrawn = true;
		admission_withdraw(&probe->action, "its caller hung up");
	} else if (event < 42 && probe->action.state != ACTION_EVALUATING) {
		probe->target = "changed";
	} else if (event < 48) {
		world->is_gate_closed = !world->is_gate_closed;
	} else if (event < 50) {
		stop(world);
	} else if (event == 50) {
		context_hit_limit(&world->context, "timeout");
	} else if (event < 65) {
		tick(world, event == 51 ? 86400000 : 0);
	} else {
		scheduler_resume(&world->scheduler);
	}
}

static void in_any_order_each_action_is_settled_once_and_only_starts_are_charged(void **state)
{
	int approved_starts = 0, refusals[REFUSAL_FAILED + 1] = { 0 };
	for (uint64_t round = 0; round < SEEDS; round++) {
		struct world world;
		struct probe probes[ACTIONS] = { 0 };
		struct error err;
		uint64_t seed = round;
		int starts = 0;
		world_open(&world);
		assert_int_equal(scheduler_open(&world.scheduler, &err), 0);
		for (int count = 0; count < EVENTS; count++)
			draw_event(&world, &probes[seeded_random(&seed) % ACTIONS], &seed);
		stop(&world);
		while (world.scheduler.first)
			scheduler_resume(&world.scheduler);
		array_each(probe, probes) {
			assert_int_equal(probe->starts + probe->refusals, probe->is_submitted);
			starts += probe->starts;
			approved_starts += probe->starts && probe->is_approved;
			refusals[probe->refusal] += probe->refusals;
		}
		assert_int_equal(budget_left(&world), BUDGET - starts);
		world_close(&world);
	}
	/* The seeds do reach each way out. */
	assert_true(approved_starts > 0);
	for (int refusal = REFUSAL_POLICY; refusal <= REFUSAL_ENDING; refusal++)
		assert_true(refusals[refusal] > 0);
}

/* cordon-broker's side of one call. */
struct peer_call {
	enum {
		PEER_IDLE,
		PEER_ASKING,
		PEER_ALLOWED,
		PEER_REFUSED
	} state;
	bool is_service;
};

static void read_verdicts(struct channel *ends, struct peer_call *peers)
{
	struct frame frame;
	struct error err;
	channel_flush(&ends[0], &err);
	while (channel_receive(&ends[1], &frame, &err) == CHANNEL_FRAME) {
		json_auto_t *verdict = json_parse(frame.payload);
		assert_int_equal(peers[frame.stream].state, PEER_ASKING);
		peers[frame.stream].state =
			json_object_get(verdict, "status") ? PEER_REFUSED : PEER_ALLOWED;
	}
}

static void send_to(struct calls *calls, uint32_t type, uint32_t id, json_t *message)
{
	assert_true(calls_handle(calls, type, id, message));
	json_decref(message);
}

/* spent counts the turns and the service calls that were made. */
static void draw_call_event(struct calls *calls, struct peer_call *peers, uint64_t *seed,
			    int spent[2])
{
	uint32_t id = seeded_random(seed) % ACTIONS, event = seeded_random(seed) % 4;
	struct peer_call *peer = &peers[id];
	if (peer->state == PEER_IDLE) {
		*peer = (struct peer_call){ PEER_ASKING, event == 0 };
		send_to(calls, BROKER_ASK, id,
			json_pack("{sisssssbsi}", "route", peer->is_service, "method", "POST",
				  "below", "/r", "turn", true, "most_tokens", 600));
	} else if (peer->state == PEER_ASKING && event == 0) {
		send_to(calls, BROKER_WITHDRAW, id, json_object());
	} else if (peer->state == PEER_ASKING && event < 3) {
		json_auto_t *waiting = approvals_to_json(&calls->admission->approvals);
		approvals_answer(&calls->admission->approvals,
				 json_get_text(json_array_get(waiting, 0), "id"), ANSWER_ONCE,
				 "command-line", NULL, &(struct error){ 0 });
	} else {
		bool is_spent = peer->state == PEER_ALLOWED && event > 0;
		spent[peer->is_service] += is_spent;
		send_to(calls, BROKER_DONE, id,
			json_pack("{sbsi}", "spent", is_spent, "input_tokens",
				  is_spent && !peer->is_service ? 100 : 0));
		peer->state = PEER_IDLE;
	}
}

static void a_hang_up_that_races_a_budget_neither_spends_nor_frees_any(void **state)
{
	for (uint64_t round = 0; round < SEEDS; round++) {
		struct world world;
		struct peer_call peers[ACTIONS] = { 0 };
		uint64_t seed = round;
		int fds[2], spent[2] = { 0 };
		world_open(&world);
		assert_int_equal(
			socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, fds), 0);
		struct channel ends[2] = { { fds[0], BROKER_FRAME_LIMIT },
					   { fds[1], BROKER_FRAME_LIMIT } };
		struct calls calls = { .admission = &world.admission,
				       .channel = ends,
				       .budget.context = &world.context };
		for (int count = 0; count < EVENTS; count++) {
			draw_call_event(&calls, peers, &seed, spent);
			tick(&world, 0);
			read_verdicts(ends, peers);
			/* Two turns of 600 could use up the 1,000 tokens, so a third waits. */
			assert_true(calls.budget.turns <= 3 && calls.budget.turns_under_way <= 2);
		}
		array_each(peer, peers)
			spent[peer->is_service] += peer->state == PEER_ALLOWED;
		calls_finish(&calls);
		assert_int_equal(world.context.result.usage.turns, spent[0]);
		assert_int_equal(budget_left(&world), BUDGET - spent[1]);
		assert_true(!calls.budget.reserved.of[SPEND_TOKENS] &&
			    !calls.budget.turns_under_way && !world.admission.queue);
		array_each(end, ends)
			channel_close(end);
		world_close(&world);
	}
}

static void an_outcome_gives_way_only_to_one_of_a_higher_rank(void **state)
{
	struct world world;
	struct context *context = &world.context;
	world_open(&world);
	context_conclude(context, OUTCOME_OK, NULL);
	context_conclude(context, OUTCOME_FAILED, NULL);
	assert_int_equal(context->result.outcome, OUTCOME_OK);
	context_hit_limit(context, "timeout");
	context_conclude(context, OUTCOME_STOPPED, "a stop");
	assert_string_equal(context->result.limit, "timeout");
	context_fail(context, &(struct error){ .text = "no record" });
	assert_true(context->result.outcome == OUTCOME_ERROR && !context->result.limit);
	assert_contains(context->notices.at[0], "the time ran out");
	world_close(&world);
}

static void a_broker_that_dies_as_it_gets_ready_refuses_the_launch(void **state)
{
	struct world world;
	struct broker_link broker;
	struct error err;
	int fds[2];
	world_open(&world);
	world.context.phase = PHASE_LAUNCHING;
	world.context.run = NO_RUN;
	broker_init(&broker, &world.admission, &(credential_list){ 0 });
	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds), 0);
	broker.link.channel = (struct channel){ fds[0], BROKER_FRAME_LIMIT };
	struct channel peer = { fds[1], BROKER_FRAME_LIMIT };
	broker_post(&peer, BROKER_READY, 0, json_object(), -1);
	assert_int_equal(channel_flush(&peer, &err), 0);
	channel_close(&peer);
	reader_serve(&broker.link.reader);
	assert_non_null(broker.failure);
	assert_false(context_is_concluded(&world.context));
	world_close(&world);
}

static void a_failed_runtime_stops_only_what_the_end_would_stop(void **state)
{
	struct world world;
	struct probe command,
		connection = { .world = &world, .target = "", .verdict = VERDICT_ALLOW };
	struct action_type connection_type = probe_type;
	connection_type.last_phase = PHASE_ENDING;
	world_open(&world);
	world.context.runtime_error = "runsc failed";
	submit(&world, &command, VERDICT_ALLOW, 0);
	assert_true(!command.starts && command.refusal == REFUSAL_ENDING);
	connection.action = (struct action){ .type = &connection_type,
					     .owner = &connection,
					     .arena = &world.arena };
	admission_submit(&world.admission, &connection.action);
	assert_int_equal(connection.starts, 1);
	world_close(&world);
}

static void look_in_guest(void *user)
{
	const struct workspace *workspace = user;
	workspace->inside.refresh(user, "/tmp/job.sh", true);
}

static void a_sync_that_the_runtimes_end_cuts_short_is_an_error_and_no_stop(void **state)
{
	for (int has_runtime_ended = 0; has_runtime_ended <= 1; has_runtime_ended++) {
		struct world world;
		struct workspace workspace;
		struct boundary boundary = NO_BOUNDARY;
		struct coroutine pull = { .work = look_in_guest, .user = &workspace };
		struct error err;
		world_open(&world);
		world.context.store = &(struct store){ .path = "/nonexistent" };
		world.context.may_have_run = true;
		workspace_init(&workspace, &world.context, &boundary,
			       &(struct workspace_options){ 0 });
		assert_int_equal(sync_attach(&workspace, &err), 0);
		coroutine_start(&workspace.scheduler, &pull);
		assert_true(workspace_is_busy(&workspace));
		workspace.sync.cause = has_runtime_ended ? "it has ended" : NULL;
		world.context.phase = PHASE_ENDING;
		scheduler_resume(&workspace.scheduler);
		assert_false(workspace_is_busy(&workspace));
		assert_int_equal(world.context.runtime_error != NULL, has_runtime_ended);
		channel_close(&boundary.sync.channel);
		workspace_close(&workspace);
		world_close(&world);
	}
}

static void a_turn_waits_for_the_events_that_the_agent_printed_before_it(void **state)
{
	for (int do_events_stop = 0; do_events_stop <= 1; do_events_stop++) {
		struct world world;
		AUTO(channel_close) struct channel channel = NO_CHANNEL;
		bool is_busy = true;
		world_open(&world);
		struct calls calls = { .admission = &world.admission,
				       .channel = &channel,
				       .budget.context = &world.context,
				       .is_observer_busy = &is_busy };
		send_to(&calls, BROKER_ASK, 0, json_pack("{sb}", "turn", true));
		tick(&world, 0);
		assert_null(channel.first);
		if (do_events_stop)
			context_conclude(&world.context, OUTCOME_STOPPED, "a decoy");
		is_busy = false;
		tick(&world, 0);
		assert_non_null(channel.first);
		assert_int_equal(calls.budget.turns, !do_events_stop);
		calls_finish(&calls);
		world_close(&world);
	}
}

UNIT_GROUP(admission)
{
	const struct CMUnitTest admission[] = {
		cmocka_unit_test(an_approval_that_a_stop_overtakes_starts_nothing),
		cmocka_unit_test(what_cannot_be_recorded_does_not_start),
		cmocka_unit_test(queued_actions_start_in_the_order_in_which_they_came),
		cmocka_unit_test(
			in_any_order_each_action_is_settled_once_and_only_starts_are_charged),
		cmocka_unit_test(a_hang_up_that_races_a_budget_neither_spends_nor_frees_any),
		cmocka_unit_test(an_outcome_gives_way_only_to_one_of_a_higher_rank),
		cmocka_unit_test(a_broker_that_dies_as_it_gets_ready_refuses_the_launch),
		cmocka_unit_test(a_failed_runtime_stops_only_what_the_end_would_stop),
		cmocka_unit_test(a_sync_that_the_runtimes_end_cuts_short_is_an_error_and_no_stop),
		cmocka_unit_test(a_turn_waits_for_the_events_that_the_agent_printed_before_it),
	};
	return cmocka_run_group_tests(admission, NULL, NULL);
}
