"""How agents and the aggregator authenticate each other in a cluster.

Agents prove which node they are on with a pod-bound ServiceAccount token. The aggregator proves
itself with a certificate authority, which is in a Secret so that it outlives its volume.
"""

import asyncio
from base64 import b64decode, b64encode

from seatrial_aggregator.kube.client import names
from seatrial_aggregator.kube.client.api import Api, ApiError
from seatrial_aggregator.security.certificates import Authority, new_key_pem
from seatrial_aggregator.security.tokens import BadTokenError, Caller, CannotTellError

_NODE_NAME = "authentication.kubernetes.io/node-name"
_AT_ONCE = 16

_SECRET, _CONFIG_MAP = "seatrial-ca-key", "seatrial-ca"


class TokenReviews:
    """Operators do not come this way: Kubernetes' own RBAC guards their Certifications."""

    def __init__(self, api: Api, *, namespace: str) -> None:
        self._api = api
        self._account = f"system:serviceaccount:{namespace}:{names.AGENT_ACCOUNT}"
        self._turns = asyncio.Semaphore(_AT_ONCE)

    async def identify(self, token: str) -> Caller:
        review = {"spec": {"token": token, "audiences": [names.TOKEN_AUDIENCE]}}
        try:
            async with self._turns:
                answer = await self._api.create(
                    "/apis/authentication.k8s.io/v1/tokenreviews", review
                )
        except ApiError as error:
            raise CannotTellError(f"it could not review the token: {error}") from None
        status = answer["status"]
        # An authenticator that knows nothing of audiences accepts any, and echoes none.
        if not status.get("authenticated") or names.TOKEN_AUDIENCE not in status.get(
            "audiences", ()
        ):
            raise BadTokenError(
                f"Kubernetes did not accept the token for the audience {names.TOKEN_AUDIENCE}: "
                f"{status.get('error', 'no reason given'):.300}"
            )
        if status["user"]["username"] != self._account:
            raise BadTokenError(f"the token is not that of {self._account}.")
        if not (nodes := status["user"].get("extra", {}).get(_NODE_NAME)):
            raise BadTokenError(
                "the token names no node. It must be bound to a pod, on Kubernetes 1.30 or later."
            )
        return Caller(node=nodes[0])


async def current_authority(api: Api, namespace: str) -> Authority:
    """Create or renew it as needed, and publish its certificate for the agents to mount."""
    secrets, config_maps = (names.core(namespace, kind) for kind in ("secrets", "configmaps"))
    stored = await api.find(f"{secrets}/{_SECRET}") or {"metadata": {"name": _SECRET}}
    held = {name: b64decode(value) for name, value in stored.get("data", {}).items()}
    key = held.get("ca.key") or new_key_pem()
    authority = Authority(key, held.get("ca.crt"), source=f"Secret {namespace}/{_SECRET}")
    wanted = {"ca.key": key, "ca.crt": authority.certificate_pem}
    if wanted != held:
        data = {name: b64encode(value).decode() for name, value in wanted.items()}
        await api.save(secrets, stored | {"data": data})
    public = {"ca.crt": authority.certificate_pem.decode()}
    published = await api.find(f"{config_maps}/{_CONFIG_MAP}") or {}
    if published.get("data") != public:
        await api.save(config_maps, {"metadata": {"name": _CONFIG_MAP}, "data": public})
    return authority
