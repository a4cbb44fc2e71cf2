/* What the network denies: it is counted and logged, and may alert or end the run. */
#pragma once

#include "admission/admission.h"

struct denial denial_of(struct arena *arena, enum denial_kind kind, const struct host *host,
			uint16_t port, struct net_decision decision);
/* A violation also alerts, if it went round the proxy, and ends the run if the policy says so. */
void record_denial(struct admission *admission, struct denial denial, const char *via,
		   bool is_violation);
/* The port and host of a message from cordon-init or cordon-egress. */
bool read_target(const struct message *message, struct host *host, uint16_t *port);
