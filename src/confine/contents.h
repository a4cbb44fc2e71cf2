/* What a jail is given only once it has been built: the launcher works these out meanwhile. */
#pragma once

#include "confine/view.h"

struct contents {
	share_list shares;
	generated_list files, home_links;
	string_list arguments;
	uint64_t process_rlimit;
};

/* Takes over each share's tree. */
int contents_send(int socket, const struct contents *contents, struct error *err);
/* Waits for all of them. A share's tree is -1 unless one was sent. */
int contents_receive(struct arena *arena, int socket, struct contents *contents, struct error *err);
