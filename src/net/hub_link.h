/*
 * Between the supervisor of each member and the hub, in the main sandbox's supervisor. Every
 * payload but the first is a message; its parts are listed here.
 */
#pragma once

#include <sys/socket.h>
#include <sys/wait.h>

#include "policy/peers.h"
#include "wire/peers.h"
#include "wire/reader.h"

_Static_assert((int)MOST_MEMBERS == (int)MEMBER_ADDRESS_COUNT, "each member has an address");

enum hub_message {
	/* From the hub. */
	HUB_PLACE = 1, /* JSON: a peer's policy and its membership */
	HUB_GO,        /* all that it waits for are ready */
	HUB_ALL_READY, /* to the main sandbox */
	HUB_MIRROR,    /* a member; its open ports */
	HUB_SCAN,      /* the member that asks for the ports */
	HUB_FRESH,     /* the member whose ports have come since HUB_REFRESH */
	HUB_DIAL,      /* a port, the member that calls; with its connection */

	/* To the hub. */
	HUB_UP = 101,
	HUB_READY,
	HUB_PORTS,   /* as MESSAGE_PORTS */
	HUB_REFRESH, /* a member */
	HUB_CONNECT, /* a port, a member; with a connection to it */
	HUB_EXITED,  /* the wait status of its command; what to tell the operator */
	HUB_NOTICE,  /* for the operator */
	HUB_ENDED,   /* why, or nothing */
};

enum {
	/* On their way to one member, or waiting there to be accepted. */
	MOST_WAITING_CONNECTIONS = 1024
};

static inline json_t *wait_status_to_json(int status)
{
	return WIFSIGNALED(status) ? json_pack("{si}", "signal", WTERMSIG(status))
				   : json_pack("{si}", "exit_code", WEXITSTATUS(status));
}

/* Closes a connection so that its client sees a failure, and not an empty answer. */
static inline void cut_connection(int fd)
{
	setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){ 1, 0 }, sizeof(struct linger));
	close(fd);
}
