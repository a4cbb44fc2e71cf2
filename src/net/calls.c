#include "net/calls.h"

#include <fnmatch.h>

#include "base/text.h"
#include "providers/provider.h"
#include "rules/service_call.h"

enum {
	MOST_LOGGED_REFUSALS = 10000,
	MOST_NOTICES = 5
};

/* A BROKER_ASK or a BROKER_DONE. The strings are those of the message. */
struct call_facts {
	json_t *message;
	const char *method, *path, *reason;
	const char *model; /* NULL if it names none */
	struct service_call service_call;
	uint64_t status, most_tokens, most_output;
	bool is_turn, is_listing, is_unspent;
};

struct brokered_call {
	struct arena arena;
	struct calls *calls;
	uint32_t id;
	json_int_t number, sendings;
	const struct service *service; /* one of these two is NULL */
	const struct model_policy *model;
	struct call_facts asked;
	struct action action, resending;
	const char *why_resent; /* NULL for the first sending */
	struct spend reserved;
	bool is_done;
};

static uint64_t count_in(const json_t *message, const char *key)
{
	return (uint64_t)json_get_int(message, key) & (UINT64_MAX >> 16);
}

static struct call_facts facts_of(json_t *message)
{
	return (struct call_facts){
		.message = message,
		.method = json_get_text(message, "method"),
		.path = json_get_text(message, "path"),
		.reason = json_get_text(message, "reason"),
		.model = json_string_value(json_object_get(message, "model")),
		.service_call = { .method = json_get_text(message, "method"),
				  .path = json_get_text(message, "below"),
				  .query = json_get_text(message, "query"),
				  .amounts = json_object_get(message, "amounts"),
				  .refs = json_object_get(message, "refs"),
				  .size = count_in(message, "size") },
		.status = count_in(message, "status"),
		.most_tokens = count_in(message, "most_tokens"),
		.most_output = count_in(message, "most_output"),
		.is_turn = json_get_bool(message, "turn"),
		.is_listing = json_get_bool(message, "listing"),
		.is_unspent = json_is_false(json_object_get(message, "spent")),
	};
}

static struct context *context_of(const struct brokered_call *call)
{
	return call->calls->admission->context;
}

/* Only what the record may have: no header, query or body. */
static json_t *describe(const struct brokered_call *call, const struct call_facts *facts)
{
	json_t *fields = json_pack("{sIsoso}", "call", call->number, "method",
				   json_text(facts->method), "path", json_text(facts->path));
	if (call->service) {
		json_put(fields, "service", json_text(call->service->name));
		json_put(fields, "demands", decision_required_to_json(&call->action.decision));
		json_object_set(fields, "refs", (json_t *)call->asked.service_call.refs);
	} else {
		json_put(fields, "model", json_text(facts->model));
		json_put(fields, "provider", json_text(provider_names[call->model->provider]));
	}
	return fields;
}

static json_t *describe_sending(void *owner, const char **event)
{
	const struct brokered_call *call = owner;
	json_t *fields = describe(call, &call->asked);
	if (call->why_resent)
		json_put(fields, "resent", json_text(call->why_resent));
	*event = call->service ? "service.open" : "model.open";
	return fields;
}

static void send_call(void *owner)
{
	struct brokered_call *call = owner;
	const struct decision *decision = &call->action.decision;
	const struct service_rule *rule =
		call->service ? service_rule_for(call->service, call->asked.method,
						 call->asked.service_call.path)
			      : NULL;
	bool counts = call->service &&
		      (decision->verdict == VERDICT_ASK ||
		       !text_equal(decision->required.at[0].capability, CAPABILITY_SERVICE));
	call->sendings++;
	broker_post(call->calls->channel, BROKER_VERDICT, call->id,
		    json_pack("{sbsb}", "once", counts, "range", rule && rule->range), -1);
}

static void refuse(void *owner, enum refusal refusal, const char *reason)
{
	struct brokered_call *call = owner;
	/* Only a turn has a `prepare`, and that fails only for a spent budget. */
	int status = refusal == REFUSAL_FAILED ? 429 : 403;
	if (!call->is_done)
		broker_post(call->calls->channel, BROKER_VERDICT, call->id,
			    json_pack("{siso}", "status", status, "reason",
				      json_text(action_explain(&call->action, refusal, reason))),
			    -1);
}

static bool is_listed(const string_list *patterns, const char *model)
{
	return vec_any(pattern, patterns, fnmatch(*pattern, model, 0) == 0) || !patterns->len;
}

/* The call's own model or one that its body names, if model.models lacks it. */
static const char *unlisted_model(const string_list *patterns, const struct call_facts *asked)
{
	const char *own = asked->model ? asked->model : "";
	json_each(other, json_object_get(asked->message, "other_models"))
		if (json_is_string(other) && !is_listed(patterns, json_string_value(other)))
			return json_string_value(other);
	return is_listed(patterns, own) ? NULL : own;
}

/*
 * Of each kind, the dearest among the models that the call names, since any of them may answer.
 * Returns one that has no price, or NULL.
 */
static const char *find_price(const struct brokered_call *call, struct price *dearest)
{
	auto_arena struct arena arena = { 0 };
	string_list models =
		json_strings(&arena, json_object_get(call->asked.message, "other_models"));
	vec_push(&arena, &models, call->asked.model ? call->asked.model : "");
	vec_each(model, &models) {
		const struct price *price = price_of(&call->model->prices, *model);
		if (!price)
			return *model;
		for (int kind = 0; kind < TOKEN_KINDS; kind++)
			dearest->of[kind] = MAX(dearest->of[kind], price->of[kind]);
	}
	return NULL;
}

static struct spend most_spent_by(const struct brokered_call *call)
{
	const struct call_facts *asked = &call->asked;
	struct price price = { 0 };
	uint64_t tokens[TOKEN_KINDS] = { [TOKENS_OUTPUT] = asked->most_output };
	int dearest = TOKENS_INPUT;
	find_price(call, &price);
	for (int kind = TOKENS_INPUT; kind < TOKENS_OUTPUT; kind++)
		dearest = price.of[kind] > price.of[dearest] ? kind : dearest;
	tokens[dearest] = asked->most_tokens - MIN(asked->most_output, asked->most_tokens);
	return (struct spend){ { asked->most_tokens, price_apply(&price, tokens) } };
}

static struct decision evaluate(void *owner)
{
	struct brokered_call *call = owner;
	const struct policy *policy = context_of(call)->policy;
	/* A call that is sent again stays charged, since its first sending may have arrived. */
	if (call->why_resent || (!call->service && call->asked.is_listing))
		return (struct decision){ VERDICT_ALLOW, .why = "" };
	if (call->service)
		return evaluate_service_call(&call->arena, policy, call->service,
					     &call->asked.service_call);
	const char *unlisted = unlisted_model(&call->model->models, &call->asked);
	const char *unpriced = call->asked.is_turn && budget_limits_cost(&call->calls->budget)
				       ? find_price(call, &(struct price){ 0 })
				       : NULL;
	if (!unlisted && !unpriced)
		return (struct decision){ VERDICT_ALLOW, .why = "" };
	return (struct decision){
		VERDICT_DENY,
		.why = arena_printf(
			&call->arena, "the model '%.200s' %s", unlisted ? unlisted : unpriced,
			unlisted ? "is not in model.models"
				 : "has no price in model.prices, and the cost is limited")
	};
}

static json_t *question(void *owner)
{
	static const char *const shown[] = { "method",  "path", "size",       "refs",
					     "commits", "body", "body_is_cut" };
	struct brokered_call *call = owner;
	const char *url = call->service->url.text, *query = call->asked.service_call.query;
	int origin_len = (int)(strchrnul(strstr(url, "//") + 2, '/') - url);
	const char *command =
		arena_printf(&call->arena, "%s %.*s%s%s%s", call->asked.method, origin_len, url,
			     call->asked.path, *query ? "?" : "", query);
	json_t *details =
		json_pack("{ssso}", "service", call->service->name, "command", json_text(command));
	array_each(key, shown)
		json_object_set(details, *key, json_object_get(call->asked.message, *key));
	return details;
}

static bool reserve_turn(void *owner)
{
	struct brokered_call *call = owner;
	struct budget *budget = &call->calls->budget;
	if (call->calls->is_observer_busy && *call->calls->is_observer_busy)
		return false;
	struct spend most = most_spent_by(call);
	if (!budget_reserve(budget, most))
		return false;
	call->reserved = budget->spent_limit ? (struct spend){ 0 } : most;
	return true;
}

static int check_budget(void *owner, struct error *err)
{
	struct brokered_call *call = owner;
	const char *limit = call->calls->budget.spent_limit;
	return limit ? fail(err, "%s",
			    describe_limit(&call->arena, context_of(call)->policy, limit))
		     : 0;
}

static void start_turn(void *owner)
{
	struct brokered_call *call = owner;
	call->calls->budget.turns++;
	call->calls->budget.turns_under_way++;
	send_call(call);
}

static const struct action_type call_type = {
	.last_phase = PHASE_STOPPING,
	.evaluate = evaluate,
	.question = question,
	.describe = describe_sending,
	.start = send_call,
	.refuse = refuse,
};

/* A call to the model that counts against the budgets. */
static const struct action_type turn_type = {
	.last_phase = PHASE_STOPPING,
	.evaluate = evaluate,
	.take_turn = reserve_turn,
	.prepare = check_budget,
	.describe = describe_sending,
	.start = start_turn,
	.refuse = refuse,
};

static void submit(struct brokered_call *call, struct action *action,
		   const struct action_type *type)
{
	*action = (struct action){ .type = type, .owner = call, .arena = &call->arena };
	admission_submit(call->calls->admission, action);
}

static void add_notice(struct brokered_call *call, const char *notice)
{
	struct context *context = context_of(call);
	list_add_once(context->arena, &context->notices,
		      redact_text(context->arena, context->redactor, notice));
}

static const char *name_of_target(const struct brokered_call *call)
{
	return call->service ? call->service->name : provider_names[call->model->provider];
}

/* Clients such as git hide the reply that says why. */
static void report_failure(struct brokered_call *call, const struct call_facts *facts)
{
	if ((facts->status != 401 && (facts->status != 502 || !*facts->reason)) ||
	    call->calls->failures++ >= MOST_NOTICES)
		return;
	add_notice(call,
		   arena_printf(context_of(call)->arena, "a call to %s failed: %s%s",
				name_of_target(call),
				facts->status == 401 ? "it answered 401, so check its credential"
						     : facts->reason,
				strstr(facts->reason, "certificate")
					? "; network.ca_file adds roots"
					: ""));
}

static void report_refusal(struct brokered_call *call, const struct call_facts *facts)
{
	struct admission *admission = call->calls->admission;
	const struct required_capability *first = call->action.decision.required.at;
	struct denied_action denied = { .capability = first           ? first->capability
						      : call->service ? CAPABILITY_SERVICE
								      : "model",
					.target = name_of_target(call),
					.how = "call" };
	/* Clients try these at each start, as Codex does a WebSocket, and do without. */
	if (!call->service && (is_startup_probe(facts->path) || facts->status == 426))
		return;
	denials_count_action(admission->context->arena, &admission->denials, &denied);
	for (struct caller *caller = admission->callers; caller; caller = caller->next)
		denials_count_action(caller->arena, &caller->denials, &denied);
	/* If the policy lets no turn through, every task of a batch would fail alike. */
	if (call->action.type == &turn_type && call->action.decision.verdict == VERDICT_DENY &&
	    !call->calls->budget.turns)
		snprintf(admission->context->result.model_fault,
			 sizeof admission->context->result.model_fault, "%s",
			 call->action.decision.why);
	if (call->calls->refusals < MOST_NOTICES && facts->status != 429)
		add_notice(call,
			   arena_printf(admission->context->arena, "denied %s %.200s to %s: %s",
					facts->method, facts->path, denied.target, facts->reason));
}

/* Adds its tokens to the run's usage, and its cost to the fields of its record. */
static struct spend count_usage(const struct brokered_call *call, const json_t *message,
				json_t *fields)
{
	struct usage *usage = &context_of(call)->result.usage;
	struct price price = { 0 };
	uint64_t input = count_in(message, "input_tokens"), tokens[TOKEN_KINDS];
	tokens[TOKENS_OUTPUT] = count_in(message, "output_tokens");
	tokens[TOKENS_CACHE_READ] = MIN(count_in(message, "cache_read_tokens"), input);
	tokens[TOKENS_CACHE_WRITE] =
		MIN(count_in(message, "cache_write_tokens"), input - tokens[TOKENS_CACHE_READ]);
	tokens[TOKENS_INPUT] = input - tokens[TOKENS_CACHE_READ] - tokens[TOKENS_CACHE_WRITE];
	bool is_priced = !find_price(call, &price);
	struct spend spend = { { input + tokens[TOKENS_OUTPUT],
				 is_priced ? price_apply(&price, tokens) : 0 } };
	for (int kind = 0; kind < TOKEN_KINDS; kind++)
		usage->tokens[kind] += tokens[kind];
	usage->cost += spend.of[SPEND_COST];
	usage->is_unpriced |= spend.of[SPEND_TOKENS] && !is_priced;
	if (is_priced)
		json_put(fields, "cost", amount_to_json(spend.of[SPEND_COST]));
	return spend;
}

/* The last word on the provider stands. A call that its caller gave up says nothing of it. */
static void note_health(const struct brokered_call *call, const struct call_facts *facts)
{
	struct context *context = context_of(call);
	const char *fault = json_get_text(facts->message, "fault");
	if (call->service) {
		if (facts->status)
			context_note_target(context, call->service->name,
					    facts->status < 502 || facts->status > 504);
	} else if (*fault && call->action.type == &turn_type) {
		snprintf(context->result.model_fault, sizeof context->result.model_fault, "%s %s",
			 name_of_target(call), fault);
	} else if (facts->status && call->action.type == &turn_type) {
		context->result.model_fault[0] = '\0';
	}
}

static void end_call(struct brokered_call *call, json_t *message)
{
	static const char *const kept[] = { "reason",
					    "status",
					    "bytes_sent",
					    "bytes_received",
					    "duration_ms",
					    "input_tokens",
					    "output_tokens",
					    "cache_read_tokens",
					    "cache_write_tokens",
					    "estimated",
					    "fault" };
	struct calls *calls = call->calls;
	struct call_facts facts = facts_of(message);
	call->is_done = true;
	admission_withdraw(&call->action, facts.reason);
	if (call->sendings && call->action.type == &turn_type) {
		calls->budget.turns_under_way--;
		calls->budget.turns -= facts.is_unspent;
	}
	if (facts.is_unspent)
		admission_refund(&call->action);
	json_auto_t *fields = describe(call, &facts);
	budget_settle(&calls->budget, call->reserved,
		      call->model ? count_usage(call, message, fields) : (struct spend){ 0 });
	if (call->sendings)
		note_health(call, &facts);
	json_put(fields, "allowed", json_boolean(call->sendings));
	json_put(fields, "sendings", json_integer(call->sendings));
	array_each(key, kept)
		json_object_set(fields, *key, json_object_get(message, *key));
	(call->sendings ? report_failure : report_refusal)(call, &facts);
	if (call->sendings || calls->refusals++ < MOST_LOGGED_REFUSALS)
		context_record(context_of(call), call->service ? "service.call" : "model.call",
			       json_incref(fields));
	calls->by_id[call->id] = NULL;
	json_decref(call->asked.message);
	arena_free(&call->arena);
	free(call);
}

static struct brokered_call *begin_call(struct calls *calls, uint32_t id, json_t *message)
{
	const struct policy *policy = calls->admission->context->policy;
	size_t route = (size_t)json_get_int(message, "route");
	if (!model_of_route(policy, route) && !service_of_route(policy, route))
		return NULL;
	struct brokered_call *call = must_have(malloc(sizeof *call));
	*call = (struct brokered_call){ .calls = calls,
					.id = id,
					.number = ++calls->last_number,
					.service = service_of_route(policy, route),
					.model = model_of_route(policy, route),
					.asked = facts_of(json_incref(message)) };
	return calls->by_id[id] = call;
}

bool calls_handle(struct calls *calls, uint32_t type, uint32_t id, json_t *message)
{
	if (id >= BROKER_MAX_CALLS)
		return false;
	if (!calls->by_id)
		calls->by_id = arena_alloc(calls->admission->context->arena,
					   BROKER_MAX_CALLS * sizeof(void *));
	struct brokered_call *call = calls->by_id[id];
	if (type == BROKER_ASK && !call && (call = begin_call(calls, id, message))) {
		submit(call, &call->action,
		       !call->service && call->asked.is_turn ? &turn_type : &call_type);
	} else if (type == BROKER_DONE && (call || (call = begin_call(calls, id, message)))) {
		end_call(call, message);
	} else if (type == BROKER_RESEND && call && call->sendings) {
		call->why_resent = arena_strdup(&call->arena, json_get_text(message, "why"));
		submit(call, &call->resending, &call_type);
	} else if (type == BROKER_WITHDRAW && call) {
		admission_withdraw(&call->action, "its caller hung up");
	} else {
		return false;
	}
	return true;
}

void calls_finish(struct calls *calls)
{
	struct context *context = calls->admission->context;
	for (size_t id = 0; calls->by_id && id < BROKER_MAX_CALLS; id++) {
		if (!calls->by_id[id])
			continue;
		json_auto_t *message = must_have(json_copy(calls->by_id[id]->asked.message));
		json_put(message, "reason", json_text("cordon-broker ended first"));
		end_call(calls->by_id[id], message);
	}
	if (calls->budget.spent_limit)
		context_hit_limit(context, calls->budget.spent_limit);
	context->result.has_usage = context->policy->model.provider != PROVIDER_NONE;
	context->result.usage.turns = calls->budget.turns;
	context->result.usage.is_unpriced |=
		!context->policy->model.prices.len && !context->result.usage.cost;
}
