/* The calls to the model and to services that cordon-broker asks about. */
#pragma once

#include "admission/admission.h"
#include "net/budget.h"
#include "wire/broker.h"

struct calls {
	struct admission *admission;
	struct channel *channel; /* to cordon-broker */
	struct budget budget;
	/* While an agent's events are being parsed, no turn starts: they may end the run. */
	const bool *is_observer_busy; /* NULL without an agent */
	struct brokered_call **by_id;
	json_int_t last_number;
	uint64_t refusals, failures;
};

/* BROKER_ASK, BROKER_RESEND, BROKER_WITHDRAW or BROKER_DONE. False if it is out of order. */
bool calls_handle(struct calls *calls, uint32_t type, uint32_t id, json_t *message);
/* Once cordon-broker has ended: logs those that it has not reported, and fills in the usage. */
void calls_finish(struct calls *calls);
