/* Where a file's name leaves it open whether it is a secret, its content decides. */
#pragma once

#include "policy/decide.h"

/* Whether settings, in any common syntax, spell out a credential rather than fetch one. */
bool text_holds_credential(const char *text);
/* The same for a whole file, which a NUL follows. One that is binary or too large counts. */
bool content_holds_credential(struct slice content);
/* decide_secrecy, with a look into a file that is only suspect. name is relative to dir. */
struct secrecy secrecy_of_file(const struct path_rules *rules, const struct place *place, int dir,
			       const char *name);
/* The suffix .pem also names certificates, which programs must be able to read. */
bool text_is_public_keys(const char *name, struct slice text);
bool holds_only_public_keys(int dir, const char *name);
