/* The limits that a service asks for. */
#include "base/text.h"
#include "compose/reader.h"
#include "compose/spelling.h"

#define NOT_RESERVED "nothing is reserved; only limits are applied"
#define NO_DEVICES "a sandbox gets no device of the host, and a Compose file can grant nothing"

/* scale is 0 for a size. Of two keys for one limit, the lower holds. */
static void read_wish(struct reader *reader, const struct node *node, uint64_t scale,
		      struct wish *wish)
{
	const char *text = word_of(reader, node);
	uint64_t value = 0;
	struct error err;
	if (!text || text_equal(text, "-1"))
		return;
	if ((scale ? compose_number(text, scale, &value, &err) : compose_size(text, &value, &err)) <
	    0)
		refuse(reader, node, "%s", err.text);
	else if (value && (!wish->place || value < wish->value))
		*wish = (struct wish){ node, reader->key, value };
}

void read_memory(struct reader *reader, const struct node *node)
{
	read_wish(reader, node, 0, &reader->service->memory);
}

void read_cpus(struct reader *reader, const struct node *node)
{
	read_wish(reader, node, 1000, &reader->service->cpus);
}

void read_pids(struct reader *reader, const struct node *node)
{
	read_wish(reader, node, 1, &reader->service->pids);
}

void read_shared_memory(struct reader *reader, const struct node *node)
{
	read_wish(reader, node, 0, &reader->service->shared_memory);
}

static void read_limits(struct reader *reader, const struct node *node)
{
	static const struct field fields[] = {
		{ "memory", read_memory }, { "cpus", read_cpus }, { "pids", read_pids }, { 0 }
	};
	read_fields(reader, node, fields);
}

static void read_reservations(struct reader *reader, const struct node *node)
{
	static const struct field fields[] = { { "memory", .notice = NOT_RESERVED },
					       { "cpus", .notice = NOT_RESERVED },
					       { "devices", .refusal = NO_DEVICES },
					       { "generic_resources", .refusal = NO_DEVICES },
					       { 0 } };
	read_fields(reader, node, fields);
}

static void read_resources(struct reader *reader, const struct node *node)
{
	static const struct field fields[] = { { "limits", read_limits },
					       { "reservations", read_reservations },
					       { 0 } };
	read_fields(reader, node, fields);
}

void read_deploy(struct reader *reader, const struct node *node)
{
	static const struct field fields[] = {
		{ "resources", read_resources },
		{ "labels" },
		{ "restart_policy", .notice = "a service that ends is not started again" },
		{ "replicas", .refusal = "each service runs once", .harmless = "1" },
		{ "mode", .refusal = "each service runs once", .harmless = "replicated" },
		{ 0 }
	};
	read_fields(reader, node, fields);
}
