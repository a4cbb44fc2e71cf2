/* The kinds of value in the `attestation` section. */
#include <ctype.h>

#include "base/text.h"
#include "policy/keys.h"

enum {
	MOST_MEASUREMENTS = 1024
};

const char *const tcb_part_names[] = { "bootloader", "tee", "snp", "microcode", "fmc", NULL };

const char *attestation_missing_key(const struct attestation_policy *attestation)
{
	if (!attestation->roots.len)
		return "attestation.roots";
	if (!attestation->measurements.len)
		return "attestation.measurements";
	return attestation->min_tcb.parts ? NULL : "attestation.min_tcb";
}

READER(read_measurement)
{
	string_list *measurements = field;
	if (expect_text(node, err) < 0)
		return -1;
	if (measurements->len == MOST_MEASUREMENTS)
		return fail(err, "there may be at most %d measurements", MOST_MEASUREMENTS);
	char *digits = arena_strdup(arena, node->text);
	for (char *at = digits; *at; at++)
		*at = (char)tolower((unsigned char)*at);
	if (strlen(digits) != 2UL * MEASUREMENT_BYTES || !text_only(digits, DIGITS "abcdef"))
		return fail(err, "a measurement is %d hex digits, as `cordon attest` prints it",
			    2 * MEASUREMENT_BYTES);
	list_add_once(arena, measurements, digits);
	return 0;
}

static json_t *show_measurements(const struct key *key, const void *field)
{
	return type_words.show(key, field);
}

const struct key_type type_measurements = {
	"list of text",    read_measurement,
	show_measurements, "{\"type\":\"string\",\"pattern\":\"^[0-9A-Fa-f]{96}$\"}",
	.is_list = true,   .is_of_words = true
};

static int read_level(struct arena *arena, const struct node *node, uint8_t *level,
		      struct error *err)
{
	if (expect_text(node, err) < 0)
		return -1;
	const char *digits = plain_number(arena, node->text);
	unsigned long value = strtoul(digits, NULL, 10);
	/* Some readers of YAML take 010 for eight. */
	if (!text_only(digits, DIGITS) || (digits[0] == '0' && digits[1]) || value > UINT8_MAX)
		return fail(err, "expected a decimal number from 0 to %d, found '%s'", UINT8_MAX,
			    node->text);
	*level = (uint8_t)value;
	return 0;
}

#define TCB_EXAMPLE "{bootloader: 4, tee: 0, snp: 24, microcode: 219}"

READER(read_tcb)
{
	struct tcb *tcb = field;
	struct grant grant;
	if (node->kind != NODE_MAP)
		return fail_at(node, err, "%s: expected a mapping like " TCB_EXAMPLE, key->name);
	if (read_grant(node, tcb_part_names, &grant, err) < 0)
		return -1;
	if (node_get(node, "until") || node_get(node, "reason"))
		return fail_at(node, err, "%s takes no until and no reason", key->name);
	for (tcb->parts = 0; tcb->parts < TCB_PARTS; tcb->parts++) {
		const char *name = tcb_part_names[tcb->parts];
		const struct node *value = node_get(node, name);
		if (!value && tcb->parts == TCB_FMC)
			break;
		if (!value)
			return fail_at(node, err, "%s needs `%s`, as in " TCB_EXAMPLE, key->name,
				       name);
		if (read_level(arena, value, &tcb->of[tcb->parts], err) < 0)
			return blame_field(value, arena_printf(arena, "%s.%s", key->name, name),
					   err);
	}
	return 0;
}

json_t *tcb_to_json(const struct tcb *tcb)
{
	json_t *levels = tcb->parts ? json_object() : NULL;
	for (int part = 0; part < tcb->parts; part++)
		json_put(levels, tcb_part_names[part], json_integer(tcb->of[part]));
	return levels;
}

static json_t *show_tcb(const struct key *key, const void *field)
{
	return tcb_to_json(field);
}

#define LEVEL_SCHEMA "{\"type\":\"integer\",\"minimum\":0,\"maximum\":255}"

const struct key_type type_tcb = { "mapping", read_tcb, show_tcb,
				   "{\"type\":[\"object\",\"null\"],\"additionalProperties\":false,"
				   "\"required\":[\"bootloader\",\"tee\",\"snp\",\"microcode\"],"
				   "\"properties\":{\"bootloader\":" LEVEL_SCHEMA
				   ",\"tee\":" LEVEL_SCHEMA ",\"snp\":" LEVEL_SCHEMA
				   ",\"microcode\":" LEVEL_SCHEMA ",\"fmc\":" LEVEL_SCHEMA "}}",
				   .blames_itself = true };
