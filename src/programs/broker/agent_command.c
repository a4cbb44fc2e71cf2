/* An agent client's hook before a shell command. A client may take any status but 200 for yes. */
#include "agent/clients/client.h"
#include "base/text.h"
#include "programs/broker/broker.h"

enum {
	LONGEST_QUESTION = 128 << 10
};

bool is_agent_command(const struct call *call)
{
	return call->route->provider && call->target.path &&
	       text_equal(call->target.path, AGENT_COMMAND_PATH) && broker.config.takes_commands;
}

int agent_command_ask(struct call *call, struct error *err)
{
	auto_marks struct marks marks = { 0 };
	json_auto_t *body = value_to_json(body_read(&marks, slice_of(&call->body), NULL, err));
	struct hook_question asked = agent_clients[broker.config.agent_kind]->read_hook(body);
	json_t *command = asked.command;
	if (!json_is_string(command) ||
	    strlen(json_string_value(command)) != json_string_length(command))
		return fail(err, "the command cannot be read");
	json_auto_t *question = json_pack("{sOsoso}", "command", command, "cwd",
					  json_text(asked.cwd), "tool_use", json_text(asked.id));
	if (!question ||
	    json_dumpb(question, NULL, 0, JSON_COMPACT | JSON_ENSURE_ASCII) > LONGEST_QUESTION)
		return fail(err, "the command is over 128 KiB, and so cannot be judged; write "
				 "files with the tool for that");
	call->phase = CALL_ASKING;
	broker_post(&broker.channel, BROKER_COMMAND, call->id, json_incref(question), -1);
	return 0;
}

void agent_command_answer(struct call *call, const char *refusal)
{
	const char *reason =
		refusal ? arena_printf(&call->arena, "cordon denied it: %s", refusal) : NULL;
	reply_with_json(call, 200, agent_clients[broker.config.agent_kind]->answer_hook(reason));
}
