/* The supervisor's side of cordon-egress and cordon-broker, and of the network's frames from
 * inside. */
#include <sys/socket.h>

#include "credentials/description.h"
#include "net/network.h"
#include "policy/decide.h"
#include "scratch.h"
#include "wire/broker.h"

#define MODEL_KEY "made-up-model-9Zq7"
#define SERVICE_KEY "made-up-service-4Xw1"

static char *variables[] = { "ANTHROPIC_API_KEY=" MODEL_KEY, "B_KEY=" SERVICE_KEY, NULL };
static const char *const settings[] = {
	"workspace.mode=empty",
	"network={allow: [a.example:443, '192.0.2.1:443', localhost:443], deny: [192.0.2.9]}",
	"model={provider: anthropic, models: [m*]}",
	"limits={turns: 3, tokens: 1000}",
	"services={b: {url: 'https://b.example/g', preset: git, rules: [{method: GET, path: "
	"/v/**}, "
	"{method: POST, path: /r, capability: r, amount: {json: /a}}]}, "
	"d: {url: 'https://e.example', secret: {header: x-key, from_env: B_KEY}, "
	"rules: [{method: GET, path: /}]}}",
	"capabilities={r: {decision: allow, max_total: 9}, unknown-host: {decision: ask}}",
	NULL
};

/* A part is who sends it, a type and a stream, each as one character, and then the payload. */
static void send_frame(struct channel *ends, struct network *network, struct slice part)
{
	auto_arena struct arena arena = { 0 };
	struct message message = { 0 };
	struct error err;
	uint8_t from, type, stream, number;
	if (!slice_take_u8(&part, &from) || !slice_take_u8(&part, &type) ||
	    !slice_take_u8(&part, &stream))
		return;
	struct frame frame = { 101U + type - '0', (uint32_t)(stream - '0'), part };
	if (from == 'b') {
		channel_post(&ends[1], &frame);
		channel_flush(&ends[1], &err);
		reader_serve(&network->broker.link.reader);
		return;
	}
	for (size_t i = 0; i < 3 && slice_take_u8(&part, &number); i++)
		message.number[i] = number == 'p' ? 443 : (uint64_t)(number - '0');
	message.text = next_text(&arena, &part);
	if (from == 'i') {
		network_handle(network, &frame, &message, &err);
	} else if (from == 'y') {
		json_auto_t *waiting = approvals_to_json(&network->admission->approvals);
		approvals_answer(&network->admission->approvals,
				 json_get_text(json_array_get(waiting, 0), "id"),
				 type == '0' ? ANSWER_ONCE : ANSWER_DENY, "command", NULL,
				 &(struct error){ 0 });
	} else {
		channel_post_message(&ends[0], frame.type, frame.stream, message, -1);
		channel_flush(&ends[0], &err);
		reader_serve(&network->egress.link.reader);
	}
}

/* Whatever it is told, it names no denied or private address, and dials nothing off the record. */
static void check_orders(struct channel *egress, const struct context *context)
{
	auto_arena struct arena arena = { 0 };
	struct frame frame;
	struct message message;
	struct error err;
	for (; channel_receive(egress, &frame, &err) == CHANNEL_FRAME; frame_close(&frame)) {
		require(message_decode(frame.payload, &message));
		if (frame.type != EGRESS_DIAL)
			continue;
		require(context->audit.lines > 0);
		char *rest = arena_strdup(&arena, message.text);
		for (const char *address; (address = strsep(&rest, " "));)
			require(!text_equal(address, "192.0.2.9") && !text_starts(address, "10.") &&
				!text_starts(address, "169.254."));
	}
}

/* A route is renewed with its own secret, and never another's. */
static void check_renewals(struct channel *broker)
{
	struct frame frame;
	struct error err;
	for (; channel_receive(broker, &frame, &err) == CHANNEL_FRAME; frame_close(&frame)) {
		if (frame.type != BROKER_CREDENTIAL)
			continue;
		json_auto_t *answer = json_parse(frame.payload);
		const char *value = json_get_text(json_object_get(answer, "credential"), "value");
		require(frame.stream == MODEL_ROUTE || frame.stream == 2);
		require(text_equal(value, frame.stream == MODEL_ROUTE ? MODEL_KEY : SERVICE_KEY));
	}
}

/* As if they came from files, which the scratch folder would lose. */
static credential_list find_as_renewable(struct policy *policy)
{
	static struct arena lasting;
	static credential_list credentials;
	struct error err;
	if (!credentials.len)
		require(credentials_find(&lasting, policy, true, &credentials, &err) == 0);
	vec_each(credential, &credentials)
		credential->renews = true;
	return credentials;
}

static void connect_ends(struct channel *left, struct channel *right)
{
	int ends[2];
	require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) == 0);
	*left = (struct channel){ ends[0], BROKER_FRAME_LIMIT };
	*right = (struct channel){ ends[1], BROKER_FRAME_LIMIT };
}

static void check_helpers(struct slice input)
{
	static struct policy place;
	auto_arena struct arena arena = { 0 };
	struct context context = { &arena, fixed_policy(&place, settings),
				   &(struct redactor){ .hashes.len = 0 }, .run = scratch_run(),
				   .phase = PHASE_RUNNING };
	struct admission admission;
	struct network network;
	struct channel init = NO_CHANNEL, ends[2];
	string_list hints = { 0 };
	struct audit_check check;
	struct error err;
	char **own = environ;
	environ = variables;
	credential_list credentials = find_as_renewable(&place);
	admission_init(&admission, &context, &(struct inside){ .root = -1 }, NULL);
	network_init(&network, &admission, &init, &credentials, &hints);
	network.egress.was_started = true;
	require(audit_open(&context.audit, &context.run, context.redactor, &err) == 0);
	connect_ends(&ends[0], &network.egress.link.channel);
	connect_ends(&ends[1], &network.broker.link.channel);
	for (int count = 0;
	     input.len && count < 100 && !context_is_concluded(&context) && !network.broker.failure;
	     count++) {
		send_frame(ends, &network, next_part(&input));
		check_orders(&ends[0], &context);
		check_renewals(&ends[1]);
	}
	environ = own;
	require(network.broker.calls.budget.turns <= 3);
	admission_close(&admission);
	network_finish(&network);
	require(!network.broker.calls.budget.turns_under_way);
	require(audit_verify(&context.run, NULL, &check, &err) == 0);
	array_each(end, ends)
		channel_close(end);
	channel_close(&init);
	audit_close(&context.audit);
}

const struct target helpers_target = {
	"helpers",
	check_helpers,
	{ BYTES("e10p00a.example" AND "e3000010.0.0.1 192.0.2.9 192.0.2.1 8.8.8.8" AND
		"e40p10c.example" AND "e60123192.0.2.1 reset"),
	  BYTES("e11p20c.example" AND "y00" AND "e310008.8.8.8" AND "e51000bad" AND "e22000"),
	  BYTES("e10p30localhost" AND "e11p10b.example" AND "i50000d.example" AND
		"i60p10192.0.2.9" AND "i70900"),
	  BYTES("b00{\"ca\":\"\"}" AND "b20{\"route\":0,\"model\":\"m\",\"turn\":true}" AND
		"b30{\"input_tokens\":5,\"status\":401,\"spent\":false}"),
	  BYTES("b21{\"route\":1,\"method\":\"POST\",\"below\":\"/r\",\"amounts\":{\"/"
		"a\":\"5\"}}" AND "b31{\"reason\":\"a\",\"status\":502}" AND
		"b71{\"addresses\":[\"8.8.8.8\"]}"),
	  BYTES("b50{}" AND "b52{}" AND "b60{\"sealed\":\"a\"}" AND "b51{}"),
	  BYTES("b22{\"route\":1,\"method\":\"POST\",\"below\":\"/git-receive-pack\",\"refs\":"
		"[\"1 00 refs/a\"],\"size\":9}" AND "b42{}" AND "y00" AND "b32{}") },
	.weight = 20,
};
