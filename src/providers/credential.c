#include "providers/credential.h"

#define ABOUT(name) MEMBER(credential_description, name)
const struct member description_members[] = {
	ABOUT(kind),    ABOUT(host),      ABOUT(region),  ABOUT(project),
	ABOUT(account), ABOUT(place),     ABOUT(renews),  ABOUT(is_from_variable),
	ABOUT(hashes),  ABOUT(variables), ABOUT(version), ABOUT(base),
	{ 0 }
};

#define OWN(name) MEMBER(credential, name)
#define REQUEST(name) OWN(google.name.host), OWN(google.name.target), OWN(google.name.port)
/* clang-format off */
const struct member credential_members[] = {
	OWN(about.kind), OWN(about.host), OWN(about.region), OWN(about.project), OWN(about.account),
	OWN(about.place), OWN(about.renews),
	OWN(secrets), OWN(header), OWN(value), OWN(more_headers), OWN(beta),
	OWN(aws.key_id), OWN(aws.secret), OWN(aws.token),
	OWN(oauth.grant), OWN(oauth.path), OWN(oauth.headers), OWN(oauth.access_token),
	OWN(oauth.expires_at),
	OWN(google.key), OWN(google.key_id), OWN(google.audience), OWN(google.subject_type),
	OWN(google.subject_token), OWN(google.field), OWN(google.source_headers),
	REQUEST(source), REQUEST(exchange), REQUEST(impersonation),
	{ 0 }
};
/* clang-format on */
