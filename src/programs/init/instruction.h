/* cordon-init as buildah's runtime. It runs nothing itself. */
#pragma once

/* words are those of an OCI runtime. Returns the exit status. */
int instruction_relay(char **words);
