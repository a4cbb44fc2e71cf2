#include "net/link.h"

#include <signal.h>
#include <sys/wait.h>

void link_watch(struct link *link, struct loop *loop)
{
	/* What it sends is answered, so it is not read while the answers pile up. */
	reader_watch(&link->reader, loop, link->channel.waiting_bytes < FRAME_LIMIT_INWARD);
}

bool link_end(struct link *link)
{
	int status = -1;
	channel_close(&link->channel);
	if (link->pid > 0) {
		kill(link->pid, SIGKILL);
		waitpid(link->pid, &status, 0);
	}
	link->pid = 0;
	return status == 0;
}
