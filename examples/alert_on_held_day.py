"""Have Prefect call a webhook whenever a day is held back.

    PREFECT_API_URL=... python examples/alert_on_held_day.py https://hooks.example.com/...

`shardmill server status` shows the local server's address.
"""

import sys

from prefect.automations import Automation
from prefect.blocks.webhook import Webhook
from prefect.events.actions import CallWebhook
from prefect.events.schemas.automations import EventTrigger


def main(url: str) -> Automation:
    webhook = Webhook(url=url).save("held-days", overwrite=True)
    automation = Automation(
        name="A day was held back",
        trigger=EventTrigger(
            expect={"shardmill.day.held"},
            match={"prefect.resource.id": "shardmill.dataset.*"},
        ),
        actions=[CallWebhook(block_document_id=webhook, payload="{{ event.payload.message }}")],
    )
    return automation.create()


if __name__ == "__main__":
    print(main(sys.argv[1]).id)
