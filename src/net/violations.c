#include "net/violations.h"

struct denial denial_of(struct arena *arena, enum denial_kind kind, const struct host *host,
			uint16_t port, struct net_decision decision)
{
	const char *target = arena_strdup(arena, authority_format(host, port).text);
	return (struct denial){ kind,   host->text,   port,
				target, decision.why, decision.grantable ? target : NULL };
}

void record_denial(struct admission *admission, struct denial denial, const char *via,
		   bool is_violation)
{
	struct context *context = admission->context;
	bool is_direct = denial.kind == DENIAL_DIRECT;
	bool stops = is_violation && context->policy->network.on_violation == VIOLATION_STOP &&
		     !context_is_concluded(context);
	bool went_round_proxy = is_violation && (is_direct || denial.kind == DENIAL_LOOKUP);
	for (struct caller *caller = admission->callers; caller; caller = caller->next)
		denials_count(caller->arena, &caller->denials, &denial);
	if (denials_count(context->arena, &admission->denials, &denial)) {
		const char *event = is_direct ? "net.direct" : "net.deny";
		json_t *fields = json_pack("{sososssososo}", "host", json_text(denial.host), "port",
					   denial.port ? json_integer(denial.port) : json_null(),
					   is_direct ? "protocol" : "via", via, "target",
					   json_text(denial.target), "reason",
					   json_text(denial.why), "grant", json_text(denial.grant));
		if (went_round_proxy || stops)
			alerts_record(&admission->alerts, event, fields, stops);
		else
			context_record(context, event, fields);
	}
	if (stops)
		context_conclude(
			context, OUTCOME_DENIED,
			arena_printf(context->arena,
				     "an attempt to reach %s ended the run (network.on_violation)",
				     denial.target));
}

bool read_target(const struct message *message, struct host *host, uint16_t *port)
{
	*port = (uint16_t)message->number[0];
	return message->number[0] <= UINT16_MAX && host_parse_text(message->text, host);
}
