/* The supervisor's side of the network: it decides and records, and only then do helpers act. */
#pragma once

#include "net/connections.h"
#include "net/publish.h"

struct network {
	struct admission *admission;
	struct channel *init;
	route_table routes;
	struct egress egress;
	struct broker_link broker;
	struct connections connections;
	struct publishing publishing;
	struct peering peering;
};

/* hints gets lines for the operator, in case the command fails. */
void network_init(struct network *network, struct admission *admission, struct channel *init,
		  const credential_list *credentials, string_list *hints);
void network_watch(struct network *network, struct loop *loop);
/* What cordon-init sends makes work for both helpers, so it is not read while this holds. */
bool network_is_congested(const struct network *network);
/* From MESSAGE_LOOKUP to MESSAGE_DIALLED, and MESSAGE_PORTS. A descriptor that it takes becomes -1.
 */
int network_handle(struct network *network, struct frame *frame, const struct message *message,
		   struct error *err);
/* Ends both helpers, and writes their last records. It can be repeated. */
void network_finish(struct network *network);
