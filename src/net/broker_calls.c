/* Each call is ruled on, charged, approved and recorded, in that order, and only then made. */
#include <fnmatch.h>

#include "base/text.h"
#include "base/units.h"
#include "providers/provider.h"
#include "rules/service_call.h"
#include "sandbox/sandbox.h"

enum {
	MOST_LOGGED_REFUSALS = 10000,
	MOST_NOTICES = 5,
	GRACE_MS = 2000,
	POOL_POLL_MS = 20
};

struct brokered_call {
	struct arena arena;
	uint32_t id;
	json_int_t number;
	json_t *question;
	const struct service *service; /* NULL for the model */
	struct decision decision;
	struct brokered_call *next_queued;
	uint64_t reserved_tokens;
	json_int_t sendings;
	bool is_asking, is_queued, is_charged, is_allowed;
};

/* Only what the record may have: no header, query or body. */
static json_t *describe(const struct brokered_call *call, const json_t *facts)
{
	json_t *fields = json_pack("{sIsoso}", "call", call->number, "method",
				   json_text(json_get_text(facts, "method")), "path",
				   json_text(json_get_text(facts, "path")));
	if (call->service) {
		json_put(fields, "service", json_text(call->service->name));
		json_put(fields, "demands", decision_required_to_json(&call->decision));
		json_object_set(fields, "refs", json_object_get(call->question, "refs"));
	} else {
		json_put(fields, "model",
			 json_text(json_string_value(json_object_get(facts, "model"))));
	}
	return fields;
}

static void give_back(struct sandbox *sandbox, struct brokered_call *call)
{
	if (call->is_charged && call->service)
		ledger_release(&sandbox->gateway.ledger, &call->decision);
	else if (call->is_charged)
		sandbox->broker.turns--;
	call->is_charged = false;
}

static void refuse(struct sandbox *sandbox, struct brokered_call *call, int status,
		   const char *reason)
{
	give_back(sandbox, call);
	broker_post(&sandbox->broker.channel, BROKER_VERDICT, call->id,
		    json_pack("{siso}", "status", status, "reason", json_text(reason)), -1);
}

static uint64_t count_in(const json_t *facts, const char *key)
{
	return (uint64_t)json_integer_value(json_object_get(facts, key)) & (UINT64_MAX >> 16);
}

/* Each sending has a record before it. why is NULL for the first. Returns a refusal, or NULL. */
static const char *send_on(struct sandbox *sandbox, struct brokered_call *call, const char *why)
{
	if (sandbox->concluded || sandbox->network.finishing)
		return "the sandbox is ending";
	json_t *fields = describe(call, call->question);
	if (why)
		json_put(fields, "resent", json_text(why));
	if (!sandbox_record(sandbox, call->service ? "service.open" : "model.open", fields))
		return "the audit log cannot take another record";
	const struct service_rule *rule =
		call->service
			? service_rule_for(call->service, json_get_text(call->question, "method"),
					   json_get_text(call->question, "below"))
			: NULL;
	bool counts = call->service &&
		      (call->decision.verdict == VERDICT_ASK ||
		       !text_equal(call->decision.required.at[0].capability, CAPABILITY_SERVICE));
	call->sendings++;
	broker_post(&sandbox->broker.channel, BROKER_VERDICT, call->id,
		    json_pack("{sbsb}", "once", counts, "range", rule && rule->range), -1);
	return NULL;
}

static void allow(struct sandbox *sandbox, struct brokered_call *call)
{
	const char *refusal = send_on(sandbox, call, NULL);
	call->is_allowed = !refusal;
	if (refusal)
		refuse(sandbox, call, 403, refusal);
	else if (call->is_charged && !call->service)
		sandbox->broker.turns_under_way++;
}

/* The call stays charged, since its first sending may have arrived. */
static void allow_again(struct sandbox *sandbox, struct brokered_call *call, const char *why)
{
	const char *refusal = send_on(sandbox, call, why);
	if (refusal)
		broker_post(&sandbox->broker.channel, BROKER_VERDICT, call->id,
			    json_pack("{siss}", "status", 403, "reason", refusal), -1);
}

static bool is_listed(const string_list *patterns, const char *model)
{
	vec_each(pattern, patterns)
		if (fnmatch(*pattern, model, 0) == 0)
			return true;
	return !patterns->len;
}

/* The call's own model or one that its body names, if model.models lacks it. */
static const char *unlisted_model(const string_list *patterns, const json_t *question)
{
	size_t index;
	json_t *other;
	if (json_is_true(json_object_get(question, "listing")))
		return NULL;
	json_array_foreach(json_object_get(question, "other_models"), index, other)
		if (json_is_string(other) && !is_listed(patterns, json_string_value(other)))
			return json_string_value(other);
	const char *own = json_get_text(question, "model");
	return is_listed(patterns, own) ? NULL : own;
}

static const char *find_spent_limit(const struct sandbox *sandbox)
{
	const struct limits *limits = &sandbox->spec->policy->limits;
	if (limits->turns.value && sandbox->broker.turns >= limits->turns.value)
		return "turns";
	if (limits->tokens.value && sandbox->broker.tokens >= limits->tokens.value)
		return "tokens";
	return token_pool_is_dry(&sandbox->spec->tokens) ? TOKEN_POOL_LIMIT : NULL;
}

/* A turn starts only if those under way cannot use up a budget, so only the last overshoots. */
static bool reserve_tokens(struct sandbox *sandbox, struct brokered_call *call)
{
	struct brokering *broker = &sandbox->broker;
	const struct token_pool *pool = &sandbox->spec->tokens;
	uint64_t limit = sandbox->spec->policy->limits.tokens.value;
	uint64_t tokens = count_in(call->question, "most_tokens");
	if (limit && broker->tokens + broker->reserved_tokens >= limit)
		return false;
	if (pool->used && !broker->in_pool)
		broker->in_pool = token_pool_join(pool);
	if (pool->used && (!broker->in_pool || !token_pool_reserve(pool, broker->in_pool, tokens)))
		return false;
	call->reserved_tokens = tokens;
	broker->reserved_tokens += tokens;
	return true;
}

static void set_queued(struct brokering *broker, struct brokered_call *call, bool is_queued)
{
	struct brokered_call **link = &broker->queue;
	while (*link && *link != call)
		link = &(*link)->next_queued;
	*link = is_queued ? call : call->next_queued;
	call->next_queued = NULL;
	call->is_queued = is_queued;
}

static void start_queued_turns(struct sandbox *sandbox)
{
	struct brokering *broker = &sandbox->broker;
	for (struct brokered_call *call; (call = broker->queue);) {
		if (!broker->spent_limit)
			broker->spent_limit = find_spent_limit(sandbox);
		if (!broker->spent_limit && !reserve_tokens(sandbox, call))
			return;
		set_queued(broker, call, false);
		if (broker->spent_limit) {
			refuse(sandbox, call, 429,
			       describe_limit(&call->arena, sandbox->spec->policy,
					      broker->spent_limit));
			continue;
		}
		call->is_charged = true;
		broker->turns++;
		allow(sandbox, call);
	}
}

static void rule_on_inference(struct sandbox *sandbox, struct brokered_call *call)
{
	const char *unlisted = unlisted_model(&sandbox->spec->policy->model.models, call->question);
	if (unlisted) {
		refuse(sandbox, call, 403,
		       arena_printf(&call->arena, "the model '%.200s' is not in model.models",
				    unlisted));
	} else if (json_is_true(json_object_get(call->question, "turn"))) {
		set_queued(&sandbox->broker, call, true);
		start_queued_turns(sandbox);
	} else {
		allow(sandbox, call);
	}
}

static struct decision judge(const struct sandbox *sandbox, struct brokered_call *call)
{
	const json_t *asked = call->question;
	return evaluate_service_call(
		&call->arena, sandbox->spec->policy, call->service,
		&(struct service_call){
			json_get_text(asked, "method"), json_get_text(asked, "below"),
			json_get_text(asked, "query"), json_object_get(asked, "amounts"),
			json_object_get(asked, "refs"),
			(uint64_t)json_integer_value(json_object_get(asked, "size")) });
}

static void on_settled(struct sandbox *sandbox, void *owner, const char *refusal)
{
	struct brokered_call *call = owner;
	/* A grant may have run out during the wait. */
	struct decision now = judge(sandbox, call);
	call->is_asking = false;
	if (refusal || now.verdict == VERDICT_DENY)
		refuse(sandbox, call, 403,
		       refusal ? arena_printf(&call->arena, "%s; it was asked because %s", refusal,
					      call->decision.why)
			       : now.why);
	else
		allow(sandbox, call);
}

static void ask(struct sandbox *sandbox, struct brokered_call *call)
{
	static const char *const shown_parts[] = { "method", "path", "size",
						   "refs",   "body", "body_is_cut" };
	const struct url *url = &call->service->url;
	const char *query = json_get_text(call->question, "query");
	struct error err;
	json_t *details = json_pack(
		"{ssso}", "service", call->service->name, "command",
		json_text(arena_printf(
			&call->arena, "%s %.*s%s%s%s", json_get_text(call->question, "method"),
			(int)(strchrnul(strstr(url->text, "//") + 2, '/') - url->text), url->text,
			json_get_text(call->question, "path"), *query ? "?" : "", query)));
	array_each(key, shown_parts)
		json_object_set(details, *key, json_object_get(call->question, *key));
	const json_t *shown = approvals_ask(
		sandbox, (struct question){ &call->decision, details, on_settled, call }, &err);
	call->is_asking = shown;
	if (shown)
		gateway_tell_waiting(&sandbox->gateway, shown);
	else
		refuse(sandbox, call, 403,
		       arena_printf(&call->arena, "%s (%s)", err.text, call->decision.why));
}

static void rule_on_service_call(struct sandbox *sandbox, struct brokered_call *call)
{
	call->decision = judge(sandbox, call);
	ledger_reserve(sandbox->arena, &sandbox->gateway.ledger, sandbox->spec->policy,
		       &call->arena, &call->decision);
	call->is_charged = call->decision.verdict != VERDICT_DENY;
	if (call->decision.verdict == VERDICT_DENY)
		refuse(sandbox, call, 403, call->decision.why);
	else if (call->decision.verdict == VERDICT_ASK)
		ask(sandbox, call);
	else
		allow(sandbox, call);
}

static void add_notice(struct sandbox *sandbox, const char *notice)
{
	list_add_once(sandbox->arena, &sandbox->notices,
		      redact_text(sandbox->arena, sandbox->spec->redactor, notice));
}

static const char *name_of_target(const struct sandbox *sandbox, const struct brokered_call *call)
{
	return call->service ? call->service->name
			     : provider_names[sandbox->spec->policy->model.provider];
}

/* Clients such as git hide the reply that says why. */
static void note_failure(struct sandbox *sandbox, const struct brokered_call *call,
			 const json_t *facts)
{
	json_int_t status = json_integer_value(json_object_get(facts, "status"));
	const char *reason = json_get_text(facts, "reason");
	if ((status != 401 && (status != 502 || !*reason)) ||
	    sandbox->broker.failures++ >= MOST_NOTICES)
		return;
	add_notice(
		sandbox,
		arena_printf(sandbox->arena, "a call to %s failed: %s%s",
			     name_of_target(sandbox, call),
			     status == 401 ? "it answered 401, so check its credential" : reason,
			     strstr(reason, "certificate") ? "; network.ca_file adds roots" : ""));
}

/* Returns whether it is still to be logged. */
static bool note_refusal(struct sandbox *sandbox, const struct brokered_call *call,
			 const json_t *facts)
{
	const struct required_capability *first = call->decision.required.at;
	const char *target = name_of_target(sandbox, call);
	/* Clients try these at each start, as Codex does a WebSocket, and do without. */
	if (!call->service &&
	    (is_startup_probe(json_get_text(facts, "path")) || count_in(facts, "status") == 426))
		return sandbox->broker.refusals++ < MOST_LOGGED_REFUSALS;
	json_auto_t *denial = json_pack("{sssssiss}", "capability",
					first           ? first->capability
					: call->service ? CAPABILITY_SERVICE
							: "model",
					"target", target, "count", 1, "how", "call");
	denials_count_request(&sandbox->gateway.denied, denial);
	gateway_tell_refused_call(&sandbox->gateway, denial);
	bool is_over_budget = json_integer_value(json_object_get(facts, "status")) == 429;
	if (sandbox->broker.refusals < MOST_NOTICES && !is_over_budget)
		add_notice(sandbox, arena_printf(sandbox->arena, "denied %s %.200s to %s: %s",
						 json_get_text(facts, "method"),
						 json_get_text(facts, "path"), target,
						 json_get_text(facts, "reason")));
	return sandbox->broker.refusals++ < MOST_LOGGED_REFUSALS;
}

static void end_call(struct sandbox *sandbox, struct brokered_call *call, const json_t *facts)
{
	static const char *const kept[] = { "reason",         "status",      "bytes_sent",
					    "bytes_received", "duration_ms", "input_tokens",
					    "output_tokens",  "estimated" };
	struct brokering *broker = &sandbox->broker;
	if (call->is_asking)
		approvals_withdraw(sandbox, call);
	if (call->is_queued)
		set_queued(broker, call, false);
	broker->turns_under_way -= call->is_allowed && call->is_charged && !call->service;
	uint64_t tokens = count_in(facts, "input_tokens") + count_in(facts, "output_tokens");
	broker->tokens += tokens;
	broker->reserved_tokens -= call->reserved_tokens;
	token_pool_settle(&sandbox->spec->tokens, broker->in_pool, call->reserved_tokens, tokens);
	if (json_is_false(json_object_get(facts, "spent")))
		give_back(sandbox, call);
	json_auto_t *fields = describe(call, facts);
	json_put(fields, "allowed", json_boolean(call->is_allowed));
	json_put(fields, "sendings", json_integer(call->sendings));
	array_each(key, kept)
		json_object_set(fields, *key, json_object_get(facts, *key));
	if (call->is_allowed)
		note_failure(sandbox, call, facts);
	if (call->is_allowed || note_refusal(sandbox, call, facts))
		sandbox_record(sandbox, call->service ? "service.call" : "model.call",
			       json_incref(fields));
	broker->calls[call->id] = NULL;
	json_decref(call->question);
	arena_free(&call->arena);
	free(call);
}

static struct brokered_call *begin_call(struct sandbox *sandbox, uint32_t id, json_t *message)
{
	const struct policy *policy = sandbox->spec->policy;
	size_t route = (size_t)json_integer_value(json_object_get(message, "route"));
	if (route > policy->services.len ||
	    (route == MODEL_ROUTE && policy->model.provider == PROVIDER_NONE))
		return NULL;
	struct brokered_call *call = sandbox->broker.calls[id] = must_have(malloc(sizeof *call));
	*call = (struct brokered_call){ .id = id,
					.number = ++sandbox->broker.last_number,
					.question = json_incref(message),
					.service = route == MODEL_ROUTE
							   ? NULL
							   : &policy->services.at[route - 1] };
	return call;
}

int calls_handle(struct sandbox *sandbox, uint32_t type, uint32_t id, json_t *message,
		 struct error *err)
{
	struct brokered_call *call = id < BROKER_MAX_CALLS ? sandbox->broker.calls[id] : NULL;
	bool is_known = call;
	if (!call && id < BROKER_MAX_CALLS && (type == BROKER_ASK || type == BROKER_DONE))
		call = begin_call(sandbox, id, message);
	if (call && type == BROKER_DONE) {
		end_call(sandbox, call, message);
	} else if (call && type == BROKER_ASK && !is_known) {
		(call->service ? rule_on_service_call : rule_on_inference)(sandbox, call);
	} else if (call && type == BROKER_RESEND && call->is_allowed) {
		allow_again(sandbox, call, json_get_text(message, "why"));
	} else if (!call || type != BROKER_WITHDRAW) {
		return fail(err, "it sent a frame of type %u out of order", type);
	} else if (call->is_asking) {
		approvals_withdraw(sandbox, call);
		call->is_asking = false;
		refuse(sandbox, call, 403, "its caller hung up");
	} else if (call->is_queued) {
		set_queued(&sandbox->broker, call, false);
		refuse(sandbox, call, 403, "its caller hung up");
	}
	return 0;
}

int64_t calls_keep_budget(struct sandbox *sandbox, int64_t now)
{
	struct brokering *broker = &sandbox->broker;
	start_queued_turns(sandbox);
	/* Nothing tells when another run of the batch has ended a call. Each has its own period. */
	if (broker->queue && sandbox->spec->tokens.used)
		return now + POOL_POLL_MS + getpid() % POOL_POLL_MS;
	if (!broker->spent_limit || broker->turns_under_way)
		return 0;
	broker->ends_at = broker->ends_at ? broker->ends_at : now + GRACE_MS;
	if (now >= broker->ends_at)
		sandbox_hit_limit(sandbox, broker->spent_limit);
	return broker->ends_at;
}

void calls_finish(struct sandbox *sandbox)
{
	struct brokering *broker = &sandbox->broker;
	for (size_t id = 0; id < BROKER_MAX_CALLS; id++) {
		if (!broker->calls[id])
			continue;
		json_auto_t *facts = must_have(json_copy(broker->calls[id]->question));
		json_put(facts, "reason", json_text("cordon-broker ended first"));
		end_call(sandbox, broker->calls[id], facts);
	}
	if (broker->spent_limit)
		sandbox_hit_limit(sandbox, broker->spent_limit);
	sandbox->result.has_usage = sandbox->spec->policy->model.provider != PROVIDER_NONE;
	sandbox->result.turns = broker->turns;
	sandbox->result.tokens = broker->tokens;
}
