/* The sandbox's side of the network. It decides nothing: it reports, and hands connections out. */
#pragma once

#include "programs/init/direct.h"
#include "wire/message.h"

/* Whatever lacks the raw sockets fills this in, before network_start. */
extern struct direct_watcher direct_watcher;

/* Returns a descriptor that is readable when network_serve has work, or -1. */
int network_start(struct channel *channel);
/* Returns whether there was any. */
bool network_serve(void);
/* The command for ASK_WORD. */
int network_ask_model(void);
/* False for a message that is not about the network. */
bool network_obey(const struct frame *frame, const struct message *message);
