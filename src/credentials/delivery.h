#pragma once

#include "base/error.h"
#include "base/json.h"

struct sandbox;

/* Sends it with each route's credential added, and then wipes those from the environment. */
int broker_send_config(struct sandbox *sandbox, json_t *config, struct error *err);
/* These answer BROKER_RENEW and BROKER_SAVE. message is NULL when the broker has gone. */
void broker_renew(struct sandbox *sandbox, uint32_t route, const json_t *request);
void broker_end_renewal(struct sandbox *sandbox, json_t *message);
