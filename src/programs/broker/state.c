/* What every part of cordon-broker shares. */
#include "base/text.h"
#include "programs/broker/broker.h"

struct broker broker;

_Noreturn void broker_exit(int status)
{
	struct error err;
	_exit(channel_flush_fully(&broker.channel, &err) < 0 ? EXIT_REFUSED : status);
}

_Noreturn void broker_give_up(const char *reason)
{
	auto_free char *text = must_have(strdup(reason));
	secrets_overwrite(&broker.secrets, text, strlen(text));
	broker_post(&broker.channel, BROKER_FAILED, 0, json_pack("{so}", "reason", json_text(text)),
		    -1);
	broker_exit(EXIT_REFUSED);
}

void broker_end_launch_step(void)
{
	struct error err;
	if (--broker.launch_steps)
		return;
	broker.is_ready = true;
	broker_post(&broker.channel, BROKER_READY, 0, json_pack("{ss}", "ca", broker.authority),
		    -1);
	channel_flush_fully(&broker.channel, &err);
}

const char *call_find_header(const struct call *call, const char *name)
{
	vec_each(header, &call->headers)
		if (strcasecmp(header->name, name) == 0)
			return header->value;
	return NULL;
}

const char *call_header(const struct call *call, const char *name)
{
	const char *value = call_find_header(call, name);
	return value ? value : "";
}

void call_drop_body(struct call *call)
{
	broker.body_bytes -= call->body.len;
	buf_free(&call->body);
}
