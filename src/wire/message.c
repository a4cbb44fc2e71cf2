#include "wire/message.h"

#include <string.h>

void list_encode(const string_list *list, struct buf *out)
{
	buf_add_u32(out, (uint32_t)list->len);
	vec_each(text, list)
		buf_add_string(out, *text);
}

void spawn_encode(const struct spawn *spawn, struct buf *out)
{
	buf_add_u32(out, spawn->terminal_fds);
	buf_add_u32(out, spawn->rows);
	buf_add_u32(out, spawn->columns);
	buf_add(out, &spawn->modes, sizeof spawn->modes);
	buf_add_u32(out, spawn->operation);
	buf_add_string(out, spawn->program ? spawn->program : "");
	buf_add_string(out, spawn->cwd);
	buf_add_string(out, spawn->user ? spawn->user : "");
	list_encode(&spawn->argv, out);
	list_encode(&spawn->env, out);
}

bool list_decode(struct arena *arena, struct slice *in, string_list *list)
{
	uint32_t count;
	if (!slice_take_u32(in, &count))
		return false;
	for (const char *text; list->len < count && slice_take_string(in, &text);)
		vec_push(arena, list, text);
	return list->len == count;
}

bool spawn_decode(struct arena *arena, struct slice payload, struct spawn *spawn)
{
	struct slice modes;
	*spawn = (struct spawn){ 0 };
	if (!slice_take_u32(&payload, &spawn->terminal_fds) ||
	    !slice_take_u32(&payload, &spawn->rows) || !slice_take_u32(&payload, &spawn->columns) ||
	    !slice_take(&payload, sizeof spawn->modes, &modes))
		return false;
	memcpy(&spawn->modes, modes.ptr, modes.len);
	return slice_take_u32(&payload, &spawn->operation) && spawn->operation < OPERATION_COUNT &&
	       slice_take_string(&payload, &spawn->program) &&
	       slice_take_string(&payload, &spawn->cwd) &&
	       slice_take_string(&payload, &spawn->user) &&
	       list_decode(arena, &payload, &spawn->argv) &&
	       list_decode(arena, &payload, &spawn->env) && payload.len == 0 && spawn->argv.len > 0;
}
