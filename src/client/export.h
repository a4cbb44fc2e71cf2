/* Exporting from a sandbox that is still up. */
#pragma once

#include "record/store.h"
#include "wire/channel.h"

/* Fails if any process runs inside. Otherwise none starts until the channel is closed. */
int client_lock_for_export(const struct run *run, struct channel *supervisor, struct error *err);
/* Has the supervisor log the export. Takes over fields. */
int client_record_export(struct channel *supervisor, json_t *fields, struct error *err);
