#include "client/export.h"

#include "client/call.h"

static int ask(const struct run *run, struct channel *supervisor, uint32_t kind, const char *word,
	       struct error *err)
{
	auto_arena struct arena arena = { 0 };
	AUTO(call_close) struct call call = { .channel = *supervisor };
	struct order order = order_of(&arena, kind, &word, word != NULL);
	int status = call_briefly(&call, run, &order, err);
	*supervisor = call.channel;
	call.channel = NO_CHANNEL;
	return status;
}

int client_lock_for_export(const struct run *run, struct channel *supervisor, struct error *err)
{
	*supervisor = NO_CHANNEL;
	if (ask(run, supervisor, REQUEST_EXPORT_LOCK, NULL, err) == 0)
		return 0;
	channel_close(supervisor);
	return err->code == ECONNREFUSED
		       ? fail(err, "run %s has not ended; `cordon stop %s` ends it", run->id,
			      run->id)
		       : -1;
}

int client_record_export(struct channel *supervisor, json_t *fields, struct error *err)
{
	auto_buf struct buf line = { 0 };
	json_add_line(&line, fields);
	json_decref(fields);
	return ask(NULL, supervisor, REQUEST_RECORD_EXPORT, line.data, err);
}
