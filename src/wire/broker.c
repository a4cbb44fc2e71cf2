#include "wire/broker.h"

#include <string.h>

bool is_valid_secret(const char *text)
{
	for (const char *letter = text; *letter; letter++)
		if (*letter < ' ' || *letter > '~')
			return false;
	return strlen(text) >= SHORTEST_SECRET && strlen(text) <= LONGEST_SECRET;
}

void broker_post(struct channel *channel, enum broker_message type, uint32_t stream,
		 json_t *message, int fd)
{
	auto_free char *text = must_have(json_dumps(must_have(message), JSON_COMPACT));
	json_decref(message);
	channel_post(channel,
		     &(struct frame){ type, stream, slice_of_text(text), { fd }, fd >= 0 });
}
