# The makings of the demo's data. Model-written: no message comes from a real customer.
# {slots} are filled from `slots`. Every fourth request of a class appears in the dev set only.
slots:
  item: [kettle, desk lamp, backpack, blender, rain jacket, keyboard, monitor, tent, toaster, headset,
         bike light, coffee grinder, printer, yoga mat, router, office chair, drill, smart watch]
  day: [Monday, Tuesday, Wednesday, Thursday, Friday, Saturday, Sunday]
  span: [three days, a week, ten days, two weeks, a month]
  sum: [$9, $14.50, $25, $39.99, $60, $118]
openings: ["", "", "", "Hi,", "Hello,", "Good morning,", "Hey there,", "Dear team,", "Quick one:", "Sorry to bother you, but"]
closings: ["", "", "", "", "Thanks.", "Please help.", "Can you look into it?", "This is urgent.", "Kind regards.",
           "I have been a customer for years.", "I wrote to you on {day} as well."]
requests:
  billing:
    - I was charged twice for the {item}.
    - there is a {sum} charge on my card that I do not recognise.
    - the invoice for my {item} shows the wrong total.
    - you took {sum} more from my bank than the price on the page.
    - my card was declined at checkout, though it works elsewhere.
    - could you send a receipt with the tax listed separately?
    - the discount code was accepted, but I paid full price.
    - my accountant needs a copy of last month's bill.
    - why does my statement show an extra fee of {sum}?
    - I would like to pay for the {item} in instalments.
    - the subscription renewed on {day} and cost {sum} more than before.
    - two identical payments left my account on {day}.
    - can I switch my payment method to a bank transfer?
    - you billed me in the wrong currency.
    - I got a reminder for an invoice that I paid {span} ago.
    - the sales tax on the {item} looks too high.
    - my gift card balance was not taken off the total.
    - please put my company's name on the invoice.
    - the payment for the {item} has been pending for {span}.
    - I am being asked for {sum} that I do not owe.
  delivery:
    - my {item} has not arrived, and it has been {span}.
    - the tracking page has shown no movement since {day}.
    - the courier left my parcel at the wrong house.
    - I am still waiting for the package with my {item}.
    - when will the {item} be shipped?
    - can you deliver on {day} instead?
    - the parcel is marked as delivered, but nothing is at my door.
    - the driver never rang the bell and took the box away again.
    - I need to change the shipping address before it goes out.
    - my order has been stuck at customs for {span}.
    - only one of the two boxes came.
    - where is my {item}? It was due on {day}.
    - I never got a tracking number.
    - can the carrier leave the {item} with a neighbour?
    - the shipment was sent back to your depot.
    - it left your warehouse {span} ago and has not turned up.
    - I chose express shipping, and it is already late.
    - which pickup point has my parcel?
    - the delivery date keeps moving.
    - the post office says that they have lost the package.
  returns:
    - I want to return the {item}.
    - the {item} is the wrong colour, so I would like to exchange it.
    - how do I get a return label?
    - I changed my mind and want to send the {item} back.
    - I posted the {item} back {span} ago and have had no refund.
    - can I return something after opening the box?
    - it was a gift that I do not need. Will you take it back?
    - could I swap the {item} for a larger one?
    - is it too late for a refund on something bought {span} ago?
    - did my return reach you?
    - I ordered the {item} by mistake and do not want to keep it.
    - I would like my money back, as the {item} does not suit me.
    - can I bring the {item} back to one of your shops?
    - I would take store credit in exchange for the {item}.
    - do I need the original packaging to send it back?
    - please collect the unwanted {item} and refund me.
    - the return form does not list my {item}.
    - it does not fit, and I want a different size instead.
    - who pays the postage on returns?
    - we ended up with two, so one {item} is going back to you.
  account:
    - I cannot log in to my account.
    - the password reset email never comes.
    - please change the email address on my profile.
    - I have been locked out since {day}.
    - someone else seems to have signed in as me.
    - how do I delete my account and my data?
    - the verification code goes to my old phone.
    - I forgot my username.
    - can you merge my two accounts?
    - I want to turn on two-factor authentication.
    - the site signs me out every few minutes.
    - your site rejects my credentials, though I am sure of them.
    - my name is misspelt in my profile.
    - why was my account suspended?
    - I would like to stop getting your newsletter.
    - please close my membership and erase my details.
    - the sign-in link says that it has expired.
    - how can I choose a new password?
    - send me a copy of the personal data that you hold.
    - I think that my login has been hacked.
  repair:
    - my {item} stopped working after {span}.
    - the {item} will not turn on.
    - there is a loud rattle inside the {item}.
    - the {item} died on {day}, and nothing that I try revives it.
    - a part has snapped off the {item}. Can it be fixed?
    - the {item} gets very hot and smells of burning.
    - is this crack covered by the warranty?
    - the {item} is faulty and needs mending.
    - the display shows an error and then freezes.
    - the battery goes flat within an hour.
    - the {item} leaks from the bottom.
    - one of the buttons no longer responds.
    - can a technician look at my broken {item}?
    - the {item} keeps cutting out.
    - the seam has come apart after {span} of use.
    - something has come loose, and the {item} wobbles and squeaks.
    - since the update my {item} restarts by itself.
    - I followed the manual, but the {item} still does not work.
    - the motor hums but does not spin.
    - the {item} has developed a defect.
  sales:
    - do you have the {item} in stock?
    - which {item} would you recommend for a beginner?
    - does the {item} come in other colours?
    - I am thinking of buying a {item}. How heavy is it?
    - what is the difference between the two {item} models?
    - could you quote for fifty units of the {item}?
    - when is the new {item} coming out?
    - do you sell a smaller version of the {item}?
    - what material is the {item} made of?
    - will the {item} be on sale soon?
    - can I see the {item} in a showroom before I buy?
    - I am looking for a good {item} under {sum}.
    - what are the dimensions of the {item}?
    - is the {item} suitable for children?
    - do you offer deals for schools that buy in bulk?
    - which is your most popular {item}?
    - can I pre-order the {item}?
    - which accessories go with the {item}?
    - please send me your catalogue.
    - before I order, would the {item} be a good choice for travel?
